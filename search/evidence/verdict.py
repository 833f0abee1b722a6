"""The parts that every strategy's verdict has: the trials that it compares, and cautions about them."""

from collections.abc import Sequence
from dataclasses import dataclass

from thawtune.search.evidence.estimate import Estimate
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.checkpoint_store import finalists
from thawtune.search.store.records import Goal, Trial
from thawtune.search.store.stored_scores import read_scores
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.storage import Folder

_FAR_LONGER = 1.5


@dataclass(frozen=True)
class Contender:
    """A trial that the verdict compares, with its validation score."""

    trial: Trial
    value: float
    error: float | None  # half the width of the 95% interval
    test_value: float | None
    step: str = ""  # of a fit

    @property
    def name(self) -> str:
        return self.step or self.trial.recipe or f"searched (trial {self.trial.trial})"

    def __repr__(self) -> str:
        error = "" if self.error is None else f" ± {self.error:.4f}"
        test = "" if self.test_value is None else f", test {self.test_value:.4f}"
        return f"<{self.name}: {self.value:.4f}{error}{test}>"


@dataclass(frozen=True)
class Verdict:
    """How the search compares with the standard recipes, or what each step of a fit gained.

    `sentences` says it in words. `contenders` has the trials that were compared, best first. Each has a
    `name`, its `trial`, its validation `value`, the 95% sampling `error` of that, and its `test_value`.
    A fit also has an `estimate` of its winner's score on new images: a `value` between `low` and `high`.
    It is None where the validation images are too few, or come from too few groups.
    """

    contenders: list[Contender]  # best first
    sentences: list[str]
    estimate: Estimate | None = None

    def __repr__(self) -> str:
        return "\n".join([*map(repr, self.contenders), *self.sentences])


def contenders_of(trials: Sequence[Trial], goal: Goal, folder: Folder) -> list[Contender]:
    metric = goal.metric.removeprefix("val_")
    contenders = []
    for trial in finalists(trials):
        error = sampling_error(metric, read_scores(folder, trial, "val"))
        test = trial.test.get(f"test_{metric}")
        contenders.append(Contender(trial, trial.best.metrics[goal.metric], error, test))
    return contenders


def margin_between(trial: Trial, rival: Trial, folder: Folder, part: Part = "val") -> float | None:
    """Return the 95% margin of the difference between two trials' scores, or None if it is not known."""
    ours, theirs = (read_scores(folder, each, part) for each in (trial, rival))
    return None if theirs is None else sampling_error(trial.goal.metric.removeprefix("val_"), ours, theirs)


def note_absent(trials: Sequence[Trial]) -> list[str]:
    """Return a sentence for each probe or recipe that ended without a score."""
    return [
        f"{trial.name.capitalize()} {trial.status}, so this verdict leaves it out."
        for trial in trials
        if trial.role != "searched" and trial.status in ("failed", "diverged")
    ] + [
        f"{trial.name.capitalize()} was stopped without a score, so this verdict leaves it out."
        for trial in trials
        if trial.role != "searched" and trial.status == "pruned" and not trial.history
    ]


def note_unfinished(trials: Sequence[Trial], recipes: Sequence[str]) -> list[str]:
    """Return a sentence for each recipe that has not begun, or has not run to its end."""
    begun = {trial.recipe for trial in trials}
    sentences = [
        f"The recipe '{name}' has not begun, so this verdict leaves it out."
        for name in recipes
        if name not in begun
    ]
    for trial in trials:
        if trial.recipe and trial.is_open and not trial.history:
            sentences.append(f"{trial.name.capitalize()} has no score yet, so this verdict leaves it out.")
    return sentences


def note_cut_short(trials: Sequence[Trial]) -> list[str]:
    return [
        f"{trial.name.capitalize()} has not run to its end, so its score may be too low."
        for trial in trials
        if trial.recipe
        and trial.history
        and (trial.is_open or trial.status == "pruned")
        and not trial.is_trunk
    ]


def note_longer_training(searched: Trial, recipe: Trial) -> list[str]:
    """Return a sentence if the search has promoted its best trial far beyond the recipe."""
    ours, theirs = (sum(epoch.seconds for epoch in trial.history) for trial in (searched, recipe))
    was_promoted = searched.is_trunk or searched.branch is not None
    had_as_many_epochs = recipe.status == "completed" and recipe.epochs >= searched.epochs
    if not was_promoted or had_as_many_epochs or ours < _FAR_LONGER * theirs:
        return []
    return [
        f"The searched trial trained for {duration_text(ours)} and the recipe for {duration_text(theirs)}, "
        "so a lead may come from the longer training."
    ]


def note_constant_metric(trials: Sequence[Trial], goal: Goal) -> list[str]:
    values = [value for trial in trials for value in trial.values]
    if len(set(values)) != 1 or sum(bool(trial.history) for trial in trials) < 2:
        return []
    return [
        f"{goal.metric} is {values[0]:.4f} in every epoch of every trial, so it cannot tell them apart, and "
        "the validation loss chose the winner. Consider another search.metric, or more validation images."
    ]
