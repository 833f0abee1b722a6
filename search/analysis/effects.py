"""By how much each searched key moved the score, and whether that can be told from noise.

A key's values are sorted into a few levels. Its effect is the difference between two levels in a linear
model that also holds the keys whose own effects are clear.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thawtune.search.store.records import Trial
from thawtune.search.store.results_table import value_text
from thawtune.spaces.config import Value
from thawtune.trainables.problems.registry import HIGHER_IS_BETTER

MIN_TRIALS = 8
# A key with more different numbers than this is cut into ranges.
_MAX_NUMBERS = 5
# A key gets one range for every so many trials, but at least three ranges.
_TRIALS_A_RANGE = 12
_MAX_LEVELS = 20
_DOUBT = 0.05  # the chance that noise alone gives any key an effect beyond its margin
_IDLE = -1  # the level of a trial in which the key has no effect


class Effect(NamedTuple):
    key: str
    points: float  # by which the best level leads the worst
    margin: float
    best: str
    worst: str

    @property
    def is_clear(self) -> bool:
        return self.points > self.margin

    @property
    def clarity(self) -> float:
        return self.points / self.margin


class _Levels(NamedTuple):
    names: list[str]
    of_trials: np.ndarray  # an index into `names`, or `_IDLE`

    def among(self, is_chosen: np.ndarray) -> "_Levels":
        """Return the levels of some trials. A level with a single trial would show only its luck."""
        levels = self.of_trials[is_chosen]
        counts = Counter(levels.tolist())
        kept = sorted(
            level for level, count in counts.most_common(_MAX_LEVELS) if count > 1 and level != _IDLE
        )
        places = [kept.index(level) if level in kept else _IDLE for level in levels.tolist()]
        return _Levels([self.names[level] for level in kept], np.array(places, int))

    def columns(self) -> np.ndarray:
        """Return a column for each level but the first.

        Each sums to 0 over the trials in which the key acts, and is 0 in the others. So a key that acts only
        under another takes none of that other's effect.
        """
        acts = self.of_trials != _IDLE
        is_level = self.of_trials[:, None] == np.arange(1, len(self.names))
        return np.asarray((is_level - is_level[acts].mean(0)) * acts[:, None])


def _levels(key: str, trials: Sequence[Trial]) -> _Levels:
    values = [trial.config[key] for trial in trials if key in trial.tuned]
    numbers = sorted(v for v in values if isinstance(v, int | float) and not isinstance(v, bool))
    names: dict[Value, str] = {value: value_text(value) for value in values}
    if len(set(numbers)) > _MAX_NUMBERS:
        count = min(_MAX_NUMBERS, max(3, len(numbers) // _TRIALS_A_RANGE))
        edges = [numbers[len(numbers) * part // count] for part in range(1, count)]
        for _, own in itertools.groupby(numbers, lambda number: sum(edge <= number for edge in edges)):
            members = list(own)
            ends = dict.fromkeys(map(value_text, (members[0], members[-1])))
            names |= dict.fromkeys(members, " to ".join(ends))
    places = {name: place for place, name in enumerate(dict.fromkeys(names.values()))}
    levels = [places[names[trial.config[key]]] if key in trial.tuned else _IDLE for trial in trials]
    return _Levels(list(places), np.array(levels))


class _Model:
    """Explains one value for each trial by the keys whose effects are clear, taking the clearest first."""

    def __init__(self, levels: dict[str, _Levels], values: np.ndarray) -> None:
        self._levels = {key: own for key, own in levels.items() if len(own.names) > 1}
        self._columns = {key: own.columns() for key, own in self._levels.items()}
        self._values = values
        self.clear: list[str] = []
        while True:
            others = filter(None, (self.effect(key) for key in self._levels if key not in self.clear))
            clearest = max(others, key=lambda effect: effect.clarity, default=None)
            if clearest is None or not clearest.is_clear:
                break
            self.clear.append(clearest.key)

    def _design(self, keys: Sequence[str]) -> np.ndarray:
        return np.column_stack([np.ones(len(self._values)), *(self._columns[key] for key in keys)])

    def effect(self, key: str) -> Effect | None:
        """Return None if the trials cannot tell this key from the clear ones, or are too few."""
        from scipy.special import stdtrit

        if key not in self._levels:
            return None
        design = self._design([*(other for other in self.clear if other != key), key])
        names = self._levels[key].names
        rank = np.linalg.matrix_rank(design)
        freedom = len(design) - rank
        if freedom < 2 or rank - np.linalg.matrix_rank(design[:, : 1 - len(names)]) < len(names) - 1:
            return None
        inverse = np.linalg.pinv(design)
        residuals = self._values - design @ (inverse @ self._values)
        noise = max(math.sqrt(residuals @ residuals / freedom), 1e-9 * (1 + np.abs(self._values).max()))
        # Each level's score is a weighted sum of the values. The first level's counts as 0.
        by_level = np.vstack([np.zeros(len(design)), inverse[1 - len(names) :]])
        comparisons = len(self._levels) * math.comb(len(names), 2)
        errors = float(stdtrit(freedom, 1 - _DOUBT / 2 / comparisons))
        pairs = []
        for best, worst in itertools.permutations(range(len(names)), 2):
            contrast = by_level[best] - by_level[worst]
            margin = errors * noise * float(np.linalg.norm(contrast))
            pairs.append(Effect(key, float(contrast @ self._values), margin, names[best], names[worst]))
        return max(pairs, key=lambda pair: (pair.is_clear, pair.points))

    def by_level(self) -> tuple[float, dict[str, dict[str, float]]]:
        """Return the mean value, and what each level of each clear key adds to that."""
        mean, *slopes = np.linalg.lstsq(self._design(self.clear), self._values, rcond=None)[0]
        added = {}
        for key in self.clear:
            names, levels = self._levels[key]
            own = np.array([0, *slopes[: len(names) - 1]])
            slopes = slopes[len(names) - 1 :]
            added[key] = dict(zip(names, (own - own[levels[levels != _IDLE]].mean()).tolist(), strict=True))
        return float(mean), added


def scored_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return the searched trials that have ended. Trials pruned within shared epochs count once.

    A branch is left out, because its score is mostly that of its trunk. A paused trunk counts as pruned.
    """
    own = (t.changed(status="pruned") if t.status == "paused" else t for t in trials if t.branch is None)
    ended = (t for t in own if t.status in ("completed", "pruned") and t.role == "searched" and t.history)
    by_curve: dict[str | int, Trial] = {}
    for trial in ended:
        by_curve.setdefault(trial.history[-1].key if trial.status == "pruned" else trial.trial, trial)
    return list(by_curve.values())


def _final_merits(
    trials: Sequence[Trial], levels: dict[str, _Levels], epochs: int
) -> tuple[np.ndarray, dict[str, float]]:
    """Return each trial's best merit, and for a pruned one what it would have reached.

    From one rung to the next, a pruned trial is taken to gain as much as those that went on, with the clear
    effects of its own keys on that gain. The margins of those effects are returned too, by key.
    """
    curves = [np.maximum.accumulate([trial.goal.merit(value) for value in trial.values]) for trial in trials]
    done = np.array([trial.epochs for trial in trials])
    planned = np.array([t.full_config.length(epochs) if t.status == "pruned" else t.epochs for t in trials])
    merits = np.array([curve[-1] for curve in curves])
    margins: dict[str, float] = {}
    for start, stop in itertools.pairwise(sorted({*done.tolist(), *planned.tolist()})):
        went_on = done >= stop
        missing = np.flatnonzero((done <= start) & (planned >= stop))
        if not went_on.any() or not len(missing):
            continue
        gains = np.array(
            [curve[stop - 1] - curve[start - 1] for curve in itertools.compress(curves, went_on)]
        )
        model = _Model({key: own.among(went_on) for key, own in levels.items()}, gains)
        mean, added = model.by_level()
        merits[missing] += mean
        for key, by_name in added.items():
            names, of_trials = levels[key]
            merits[missing] += [
                0 if own == _IDLE else by_name.get(names[own], 0) for own in of_trials[missing]
            ]
            if (effect := model.effect(key)) is not None:
                margins[key] = math.hypot(margins.get(key, 0), effect.margin)
    return merits, margins


def points_per_unit(metric: str) -> int:
    """A point is a hundredth of a share or of R2. Any other metric keeps its own unit."""
    return 100 if HIGHER_IS_BETTER.get(metric.removeprefix("val_")) else 1


def key_effects(trials: Sequence[Trial], epochs: int) -> list[Effect]:
    """Return the clear effects and then the others, each with the largest first. `epochs` is the sweep's."""
    trials = scored_trials(trials)
    if len(trials) < MIN_TRIALS:
        return []
    keys = dict.fromkeys(key for trial in trials for key in trial.tuned)
    levels = {key: _levels(key, trials).among(np.ones(len(trials), bool)) for key in keys}
    merits, further_margins = _final_merits(trials, levels, epochs)
    model = _Model(levels, merits)
    scale = points_per_unit(trials[0].goal.metric)
    effects = []
    for effect in filter(None, map(model.effect, keys)):
        margin = math.hypot(effect.margin, further_margins.get(effect.key, 0))
        effects.append(effect._replace(points=scale * effect.points, margin=scale * margin))
    return sorted(effects, key=lambda effect: (not effect.is_clear, -effect.points))
