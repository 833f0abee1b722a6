"""What each step of a fit gained, and what its winner will score on new images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from thawtune.search.evidence.estimate import Estimate, estimate_for_new_images
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.evidence.verdict import (
    Contender,
    Verdict,
    contenders_of,
    note_absent,
    note_constant_metric,
    note_cut_short,
    note_longer_training,
    note_unfinished,
)
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Goal, Trial
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.independence import ENOUGH_GROUPS, independent_count

STEPS = {"probe": "best probe", "recipe": "tuned recipe", "searched": "searched schedule"}
_ACTIVITIES = {"probe": "comparison of backbones", "recipe": "fine-tuning", "searched": "schedule search"}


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
    contenders = [replace(c, step=STEPS[c.trial.role]) for c in contenders_of(trials, goal, folder)]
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
        if best.trial.role == "recipe":
            sentences += note_longer_training(step.trial, best.trial)
    sentences += _why_the_winner(contenders, goal)
    if not has_all_steps:
        sentences += _unscored_steps(trials, by_step.keys(), is_running)
    sentences += note_absent(trials)
    if STEPS["recipe"] in by_step:  # else a sentence above says so. A fit prunes recipes on purpose.
        sentences += note_unfinished(trials, ()) + note_cut_short(
            [trial for trial in trials if trial.is_open]
        )
    sentences += note_constant_metric(trials, goal)
    estimate, on_estimate = _expectation(trials, goal, folder, test or {})
    return Verdict(contenders, sentences + on_estimate, estimate)
