"""Was the search worth it? Sets the best searched trial beside the standard recipes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from thawtune.search.evidence.estimate import Estimate, estimate_for_new_images
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.checkpoint_store import finalists
from thawtune.search.store.records import Goal, Trial, ranked
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.independence import ENOUGH_GROUPS, independent_count

STEPS = {"probe": "best probe", "recipe": "tuned recipe", "searched": "searched schedule"}
_ACTIVITIES = {"probe": "comparison of backbones", "recipe": "fine-tuning", "searched": "schedule search"}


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


def _unfinished(trials: Sequence[Trial], recipes: Sequence[str]) -> list[str]:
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


def _cut_short(trials: Sequence[Trial]) -> list[str]:
    return [
        f"{trial.name.capitalize()} has not run to its end, so its score may be too low."
        for trial in trials
        if trial.recipe and trial.history and trial.status in ("running", "interrupted", "pruned")
    ]


def _never_varies(trials: Sequence[Trial], goal: Goal) -> list[str]:
    values = [value for trial in trials for value in trial.values]
    if len(set(values)) != 1 or sum(bool(trial.history) for trial in trials) < 2:
        return []
    return [
        f"{goal.metric} is {values[0]:.4f} in every epoch of every trial, so it cannot tell them apart, and "
        "the validation loss chose the winner. Consider another search.metric, or more validation images."
    ]


def _expectation(
    trials: Sequence[Trial], goal: Goal, folder: Folder, test: Mapping[str, float]
) -> tuple[Estimate | None, list[str]]:
    """Return the estimate for new images, and sentences on it. `test` has the shipped model's scores."""
    order = ranked(trials)
    scores = read_scores(folder, order[0], "val") if order else None
    if scores is None:
        return None, []
    estimate = estimate_for_new_images(scores, trials, goal, folder)
    if estimate is None:
        count = round(independent_count(len(scores.ids), scores.groups))
        return None, [
            f"The {len(scores.ids):,} validation images count as only {count} unrelated ones, too few to say "
            f"what to expect on new images. That takes {ENOUGH_GROUPS} or more."
        ]
    sentences = [
        f"On new images like the validation images, expect {goal.metric.removeprefix('val_')} "
        f"{estimate.value:.3f} (95% interval {estimate.low:.3f} to {estimate.high:.3f}). That allows for "
        "the choice among the trials, and is without what a refit adds."
    ]
    tested = test.get(goal.test_metric)
    if tested is not None and not estimate.low <= tested <= estimate.high:
        cause = "The test images may differ from the validation images, so rely on the test score."
        if goal.merit(tested) > goal.merit(estimate.value):
            cause = "A refit may have gained that, or the test images are easier."
        sentences.append(f"The test score of {tested:.3f} lies outside that interval. {cause}")
    return estimate, sentences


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


def _why_the_winner(contenders: Sequence[Contender], goal: Goal) -> list[str]:
    """Return a sentence on a winner that does not have the best validation score."""
    if not contenders or max(contenders, key=lambda other: goal.merit(other.value)) is contenders[0]:
        return []
    winner = contenders[0]
    if winner.trial.role == "probe":
        return ["The best probe wins: it was judged on more images, and no lead over it is clear."]
    return [f"The {winner.name} wins, by the loss and the metric together."]


def compare_steps(
    trials: Sequence[Trial],
    goal: Goal,
    folder: Folder,
    is_running: bool,
    has_all_steps: bool,
    test: Mapping[str, float] | None = None,
) -> Verdict:
    """Return what each step of a fit gained over the best before it.

    `has_all_steps` says that any step which is missing was left out on purpose. `test` has the test
    scores of the model to export.
    """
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
    sentences += _why_the_winner(contenders, goal)
    if not has_all_steps:
        sentences += _unscored_steps(trials, by_step.keys(), is_running)
    sentences += _absent(trials)
    if STEPS["recipe"] in by_step:  # else a sentence above says so. A fit prunes recipes on purpose.
        sentences += _unfinished(trials, ()) + _cut_short([trial for trial in trials if trial.is_open])
    sentences += _never_varies(trials, goal)
    estimate, on_estimate = _expectation(trials, goal, folder, test or {})
    return Verdict(contenders, sentences + on_estimate, estimate)


def _better_on_test(contenders: Sequence[Contender], chosen: Contender, goal: Goal) -> list[str]:
    """Return a sentence on the recipe with the best test score, if that is not the `chosen` one."""
    merits = {
        c.name: goal.merit(c.test_value) for c in contenders if c.trial.recipe and c.test_value is not None
    }
    best = max(merits, key=merits.__getitem__)
    lead = merits[best] - merits[chosen.name]
    if lead <= 0:
        return []
    return [
        f"Another recipe ({best}) is ahead of that one there by {lead:.4f}, but a test score chooses nothing."
    ]


def compare_with_recipes(
    trials: Sequence[Trial], goal: Goal, folder: Folder, recipes: Sequence[str] = ()
) -> Verdict:
    """`recipes` names those that the sweep was to run."""
    metric = goal.metric.removeprefix("val_")
    contenders = _contenders(trials, goal, folder)
    searched = next((c for c in contenders if c.trial.role == "searched"), None)
    recipe = next((c for c in contenders if c.trial.role == "recipe"), None)
    absent = _absent(trials) + _unfinished(trials, recipes)
    cautions = _cut_short(trials) + _never_varies(trials, goal)
    if searched is None or recipe is None:
        return Verdict(contenders, absent + cautions if contenders else [])
    best = f"the best remaining recipe ({recipe.name})" if absent else f"the best recipe ({recipe.name})"

    def compared(part: Part, ours: float, theirs: float) -> str:
        scores, rival = (read_scores(folder, contender.trial, part) for contender in (searched, recipe))
        noise = None if rival is None else sampling_error(metric, scores, rival)
        lead = goal.merit(ours) - goal.merit(theirs)
        where = "On the validation images" if part == "val" else "On the test images"
        rival_name = best if part == "val" else f"the recipe that was best on validation ({recipe.name})"
        outcome = f"{'beats' if lead > 0 else 'trails'} {rival_name} by {abs(lead):.4f}"
        if lead == 0:
            return f"{where} the search ties with {rival_name}."
        if noise is None:
            return f"{where} the search {outcome}; the sampling error of this metric is not known."
        judged = "more than noise" if abs(lead) > noise else "within noise"
        return f"{where} the search {outcome}. That is {judged} (95% margin {noise:.4f})."

    sentences = [*absent, compared("val", searched.value, recipe.value)]
    if searched.test_value is not None and recipe.test_value is not None:
        sentences.append(compared("test", searched.test_value, recipe.test_value))
        sentences += _better_on_test(contenders, recipe, goal)
    else:
        sentences.append(
            "That margin is optimistic, since the same images chose the winner. A test split would show."
        )
    return Verdict(contenders, sentences + cautions)
