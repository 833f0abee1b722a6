"""Was the search worth it? Sets the best searched trial beside the standard recipes."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from thawtune.search.store.checkpoint_store import finalists
from thawtune.search.store.image_list import stored_groups
from thawtune.search.store.records import Goal, Trial
from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.data.splits.partition import ENOUGH_GROUPS
from thawtune.trainables.io.checkpoint_names import Part, checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.registry import read_scores_file
from thawtune.trainables.problems.scores import Scores

STEPS = {"probe": "best probe", "recipe": "tuned recipe", "searched": "searched schedule"}
_ACTIVITIES = {"probe": "comparison of backbones", "recipe": "fine-tuning", "searched": "schedule search"}
_RESAMPLES = 400
_Z = 1.96  # a 95% interval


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
    """

    contenders: list[Contender]  # best first
    sentences: list[str]

    def __repr__(self) -> str:
        return "\n".join([*map(repr, self.contenders), *self.sentences])


def checkpoint_scores(folder: Folder, checkpoint: str, part: Part) -> Scores | None:
    try:
        return read_scores_file(folder, checkpoint_file(checkpoint, part))
    except (FileNotFoundError, DamagedFileError):
        return None


def read_scores(folder: Folder, trial: Trial, part: Part) -> Scores | None:
    """Return the scores of a trial's best epoch, or None if they are gone."""
    scores = checkpoint_scores(folder, trial.best.checkpoint, part)
    if scores is None or (groups := stored_groups(folder, part)) is None:
        return scores
    return replace(scores, groups=groups[scores.ids])


def sampling_error(metric: str, scores: Scores | None, rival: Scores | None = None) -> float | None:
    """Return the 95% margin of a model's metric, or of its lead over a rival, by resampling the images."""
    if scores is None or metric not in scores.higher_is_better:
        return None
    if rival is not None and len(rival.ids) != len(scores.ids):
        return None
    ours = scores.for_metrics()
    theirs = None if rival is None else rival.for_metrics()

    def value(draw: np.ndarray) -> float:
        return ours.take(draw).metric(metric) - (theirs.take(draw).metric(metric) if theirs else 0)

    rng = np.random.default_rng(0)
    size = len(scores.ids)
    margin = _Z * float(np.std([value(rng.integers(size, size=size)) for _ in range(_RESAMPLES)]))
    if scores.groups is None:
        return margin
    margin = _margin_of_groups(value, scores.groups, margin)
    return margin if metric == "loss" else min(1.0, margin)


def _margin_of_groups(value: Callable[[np.ndarray], float], groups: np.ndarray, of_images: float) -> float:
    """Resample whole groups. A hundred frames of two recordings tell little more than two images."""
    numbers = np.unique(groups, return_inverse=True)[1]
    count = int(numbers.max()) + 1
    rng = np.random.default_rng(0)
    values = []
    for _ in range(_RESAMPLES):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        values.append(value(np.repeat(np.arange(len(groups)), times[numbers])))
    # A few groups may agree by chance, so each of them counts as one image at most.
    least = of_images * math.sqrt(len(groups) / count) if count < ENOUGH_GROUPS else of_images
    return max(least, _Z * float(np.std(values)))


def _contenders(trials: Sequence[Trial], goal: Goal, folder: Folder) -> list[Contender]:
    metric = goal.metric.removeprefix("val_")
    contenders = []
    for trial in finalists(trials):
        error = sampling_error(metric, read_scores(folder, trial, "val"))
        test = trial.test.get(f"test_{metric}")
        contenders.append(Contender(trial, trial.best.metrics[goal.metric], error, test))
    return contenders


def _absent(trials: Sequence[Trial]) -> list[str]:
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


def _unscored_steps(trials: Sequence[Trial], scored: Collection[str], is_running: bool) -> list[str]:
    """Return a sentence on the first step of a fit that has no score, if there is one."""
    for role, step in STEPS.items():
        if step in scored:
            continue
        activity = _ACTIVITIES[role]
        if is_running:
            return [f"The {activity} has no result yet."]
        if any(trial.role == role for trial in trials):
            return [f"No trial of the {activity} has a score. `thawtune status` shows why."]
        return [
            f"The fit ended before the {activity} began. "
            "`thawtune resume` with `--time-budget` gives it more time."
        ]
    return []


def compare_steps(
    trials: Sequence[Trial], goal: Goal, folder: Folder, is_running: bool, only_probes: bool
) -> Verdict:
    """Return what each step of a fit gained over the best before it."""
    contenders = [replace(c, step=STEPS[c.trial.role]) for c in _contenders(trials, goal, folder)]
    by_step = {contender.step: contender for contender in contenders}
    sentences = []
    steps = [by_step[step] for step in STEPS.values() if step in by_step]
    for place, step in enumerate(steps[1:], start=1):
        best = max(steps[:place], key=lambda earlier: goal.merit(earlier.value))
        lead = goal.merit(step.value) - goal.merit(best.value)
        scores, rival = (read_scores(folder, contender.trial, "val") for contender in (step, best))
        noise = None if rival is None else sampling_error(goal.metric.removeprefix("val_"), scores, rival)
        if lead <= 0:
            sentences.append(f"The {step.name} gains nothing over the {best.name}.")
            continue
        judged = ""
        if noise is not None:
            judged = f", {'more than' if lead > noise else 'within'} noise (95% margin {noise:.4f})"
        sentences.append(f"The {step.name} gains {lead:.4f} over the {best.name}{judged}.")
    if not only_probes:
        sentences += _unscored_steps(trials, by_step.keys(), is_running)
    return Verdict(contenders, sentences + _absent(trials))


def compare_with_recipes(trials: Sequence[Trial], goal: Goal, folder: Folder) -> Verdict:
    metric = goal.metric.removeprefix("val_")
    contenders = _contenders(trials, goal, folder)
    searched = next((c for c in contenders if c.trial.role == "searched"), None)
    recipe = next((c for c in contenders if c.trial.role == "recipe"), None)
    absent = _absent(trials) + [
        f"{trial.name.capitalize()} has no score yet, so this verdict leaves it out."
        for trial in trials
        if trial.recipe and trial.is_open and not trial.history
    ]
    if searched is None or recipe is None:
        return Verdict(contenders, absent if searched else [])
    best = f"the best remaining recipe ({recipe.name})" if absent else f"the best recipe ({recipe.name})"

    def compared(part: Part, ours: float, theirs: float) -> str:
        scores, rival = (read_scores(folder, contender.trial, part) for contender in (searched, recipe))
        noise = None if rival is None else sampling_error(metric, scores, rival)
        lead = goal.merit(ours) - goal.merit(theirs)
        where = "On the validation images" if part == "val" else "On the test images"
        outcome = f"{'beats' if lead > 0 else 'trails'} {best} by {abs(lead):.4f}"
        if lead == 0:
            return f"{where} the search ties with {best}."
        if noise is None:
            return f"{where} the search {outcome}; the sampling error of this metric is not known."
        judged = "more than noise" if abs(lead) > noise else "within noise"
        return f"{where} the search {outcome}. That is {judged} (95% margin {noise:.4f})."

    sentences = [*absent, compared("val", searched.value, recipe.value)]
    if searched.test_value is not None and recipe.test_value is not None:
        sentences.append(compared("test", searched.test_value, recipe.test_value))
    else:
        sentences.append(
            "That margin is optimistic, since the same images chose the winner. A test split would show."
        )
    if any(contender.trial.status != "completed" for contender in contenders if contender.trial.recipe):
        sentences.append("Not every recipe has run to its end.")
    return Verdict(contenders, sentences)
