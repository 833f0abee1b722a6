"""Asynchronous successive halving (ASHA), with rungs that suit fine-tuning."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from thawtune.search.store.records import Goal
from thawtune.spaces.config import DEFAULTS, OPTIONAL_KEYS
from thawtune.spaces.sweep import Search, Sweep
from thawtune.spaces.units import epochs_text

# Between two trials that differ in another key, or in one of the user's own, the loss may tell nothing.
_KEYS_THAT_LEAVE_THE_LOSS = DEFAULTS.keys() - {
    *OPTIONAL_KEYS,
    "model",
    "label_smoothing",
    "class_weights",
    "sampling",
}


class Point(NamedTuple):
    """One finished epoch of a trial."""

    merit: float  # the sweep's metric, higher being better
    loss: float | None = None  # on the validation images
    trainable_layers: int | None = None


class Mark(NamedTuple):
    """One of the values by which a rung ranks a trial."""

    merit: float  # higher being better
    kind: Literal["latest score", "best score", "best loss"]

    def name(self, goal: Goal) -> str:
        when, _, what = self.kind.partition(" ")
        return f"{when} {'val_loss' if what == 'loss' else goal.metric}"

    def value_text(self, goal: Goal) -> str:
        value = -self.merit if self.kind == "best loss" else goal.merit(self.merit)
        return f"{value:.4f}"


Marks = tuple[Mark, ...]
MarksOf = Callable[[Sequence[Point]], Marks]
Shares = dict[int, float]  # the share that each rung keeps, by the finished epochs at which it judges


class Shortfall(NamedTuple):
    """Why a rung has stopped a trial."""

    epochs: int
    place: int
    entered: int
    kept: int
    marks: Marks
    needed: Marks  # to reach any one of them would have been enough

    def text(self, goal: Goal) -> str:
        had = " and ".join(f"its {mark.name(goal)} was {mark.value_text(goal)}" for mark in self.marks)
        needed = " or ".join(mark.value_text(goal) for mark in self.needed)
        return (
            f"ranked {self.place} of {self.entered} at a rung that keeps {self.kept}: "
            f"after {epochs_text(self.epochs)} {had}, and it needed {needed}"
        )


def _latest_score(curve: Sequence[Point]) -> Marks:
    return (Mark(curve[-1].merit, "latest score"),)


def _best_score_and_loss(curve: Sequence[Point]) -> Marks:
    """Return the best score and loss so far. Both dip after an unfreezing, and an early score is noisy."""
    score = Mark(max(point.merit for point in curve), "best score")
    losses = [point.loss for point in curve if point.loss is not None]
    return (score, Mark(-min(losses), "best loss")) if losses else (score,)


def _best_loss(curve: Sequence[Point]) -> Marks:
    return _best_score_and_loss(curve)[-1:]


def _is_ahead(one: Marks, other: Marks) -> bool:
    return all(ours.merit > theirs.merit for ours, theirs in zip(one, other, strict=False))


def losses_compare(sweep: Sweep) -> bool:
    """Return whether all trials of a sweep minimise the same loss."""
    return sweep.full_space.tuned.keys() <= _KEYS_THAT_LEAVE_THE_LOSS


def _early_rungs(epochs: int) -> Shares:
    # Stopping just before the last epoch saves little, and that epoch is often a trial's best.
    last = epochs - 2
    ninth = max(1, epochs / 9)
    later = {min(round(3 * ninth), last): 1 / 3, min(round(6 * ninth), last): 1 / 2}
    return dict(sorted((later | {round(ninth): 1 / 4}).items())) if last >= 1 else {}


def _late_rungs(epochs: int) -> Shares:
    """Return the rungs for trials that begin with the classifier alone. Their first epochs tell little."""
    rungs = (round(epochs * 4 / 9), round(epochs * 2 / 3))
    return {rung: 1 / 4 for rung in rungs if epochs / 3 < rung <= epochs - 2}


class _Bracket:
    def __init__(self, shares: Shares, keep: Sequence[float] | None, first: MarksOf, later: MarksOf) -> None:
        if keep is not None and shares:
            shares = dict(zip(shares, list(keep) * len(shares) if len(keep) == 1 else keep, strict=True))
        self.shares = shares
        self._marks = {rung: later if index else first for index, rung in enumerate(shares)}
        self._entered: dict[int, list[Marks]] = {rung: [] for rung in shares}

    def why_stop(self, curve: Sequence[Point]) -> Shortfall | None:
        """Return why a trial stops, if it does.

        It ranks behind those that are higher in every one of its marks.
        """
        rung = len(curve)
        if rung not in self.shares:
            return None
        entered = self._entered[rung]
        marks = self._marks[rung](curve)
        entered.append(marks)
        ahead = [other for other in entered if _is_ahead(other, marks)]
        kept = math.ceil(self.shares[rung] * len(entered) - 1e-9)
        if len(ahead) < kept:
            return None
        by_kind = itertools.islice(zip(*ahead, strict=False), len(marks))
        needed = tuple(sorted(rivals, reverse=True)[kept - 1] for rivals in by_kind)
        return Shortfall(rung, len(ahead) + 1, len(entered), kept, marks, needed)


class Rungs:
    """The default rungs have two brackets. Rungs that a user sets are plain ASHA."""

    def __init__(self, search: Search, epochs: int, metric: str = "", same_loss: bool = False) -> None:
        rungs = search.rungs if search.pruner == "asha" else ()
        keep = search.keep
        if rungs is None:
            # The first loss foretells the final accuracy better than the first accuracy does.
            first = _best_loss if same_loss and metric == "val_accuracy" else _best_score_and_loss
            self._early = _Bracket(_early_rungs(epochs), keep, first, _best_score_and_loss)
            self._late = _Bracket(_late_rungs(epochs), keep, _latest_score, _latest_score)
        else:
            shares = dict.fromkeys(rungs, 1 / 3)
            self._early = _Bracket(shares, keep, _latest_score, _latest_score)
            self._late = self._early

    def _bracket(self, first_layers: int | None) -> _Bracket:
        return self._late if first_layers is not None and first_layers <= 1 else self._early

    def shares(self, first_layers: int) -> Shares:
        """Return the rungs for a trial that trains so many layers in its first epoch."""
        return self._bracket(first_layers).shares

    def why_stop(self, curve: Sequence[Point]) -> Shortfall | None:
        """Record a trial that has just finished these epochs, and return why it stops, if it does."""
        return self._bracket(curve[0].trainable_layers).why_stop(curve)
