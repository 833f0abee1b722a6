"""Estimates a fit's score on new images, without the luck that made its winner win.

The choice is made again on resampled validation images, and each choice is scored on the images that its
resample left out. That is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thawtune.search.evidence.sampling_error import CLEAR_LEAD, Z_95, sampling_error
from thawtune.search.store.checkpoint_store import leading_epochs
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Goal, Trial
from thawtune.search.store.stored_scores import checkpoint_scores
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.independence import (
    ENOUGH_GROUPS,
    RULE_OF_THREE,
    around_share,
    independent_count,
)
from thawtune.trainables.problems.scores import Scores

_RESAMPLES = 200


class Estimate(NamedTuple):
    """A score to expect on new images, with the ends of its 95% interval."""

    value: float
    low: float
    high: float


class ScoredEpoch(NamedTuple):
    """A model that the fit could have chosen."""

    val: Scores
    is_probe: bool
    train_loss: float | None = None  # the sum over training images left out in turn, where there were such


def _chosen(candidates: Sequence[ScoredEpoch], places: np.ndarray, goal: Goal, margin: float) -> ScoredEpoch:
    """Choose as a fit would on these validation images. A tuned model has to lead by `margin`."""
    metric = goal.metric.removeprefix("val_")
    probes = [candidate for candidate in candidates if candidate.is_probe]
    tuned = [candidate for candidate in candidates if not candidate.is_probe]
    counts_train = all(probe.train_loss is not None for probe in probes)

    def loss(probe: ScoredEpoch) -> float:
        return float(probe.val.loss[places].sum()) + (probe.train_loss or 0.0) * counts_train

    def merit(candidate: ScoredEpoch) -> float:
        return goal.merit(candidate.val.take(places).metric(metric))

    if not tuned:
        return min(probes, key=loss)
    best_tuned = max(tuned, key=merit)
    if not probes:
        return best_tuned
    best_probe = min(probes, key=loss)
    return best_tuned if merit(best_tuned) - merit(best_probe) > margin else best_probe


def luck(winner: Scores, candidates: Sequence[ScoredEpoch], goal: Goal) -> float:
    """Return how much of the winner's merit is owed to its having been chosen among these candidates."""
    metric = goal.metric.removeprefix("val_")
    everything = np.arange(len(winner.ids))
    groups = everything if winner.groups is None else np.unique(winner.groups, return_inverse=True)[1]
    count = int(groups.max()) + 1
    best_probe = _chosen(candidates, everything, goal, np.inf)
    best_tuned = _chosen(candidates, everything, goal, -np.inf)
    margin = CLEAR_LEAD / Z_95 * (sampling_error(metric, best_tuned.val, best_probe.val) or 0.0)
    rng = np.random.default_rng(0)
    shortfalls = []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)[groups]
        left_out = np.flatnonzero(times_drawn == 0)
        if len(left_out):
            chosen = _chosen(candidates, np.repeat(everything, times_drawn), goal, margin)
            difference = winner.take(left_out).metric(metric) - chosen.val.take(left_out).metric(metric)
            shortfalls.append(goal.merit(difference))
    return max(0.0, float(np.mean(shortfalls))) if shortfalls else 0.0


def _candidates(trials: Sequence[Trial], folder: Folder, winner: Scores) -> list[ScoredEpoch]:
    candidates = []
    limit = ranked(trials)[0].full_config.train_limit
    # In the order in which they ended. By score, every tie in a resample would go to the luckiest.
    for trial, epoch in sorted(leading_epochs(trials), key=lambda pair: pair[1].finished_at):
        val = checkpoint_scores(folder, epoch.checkpoint, "val")
        if val is None or not np.array_equal(val.ids, winner.ids):
            continue
        folds = checkpoint_scores(folder, epoch.checkpoint, "folds")
        train_loss = None
        if folds is not None and trial.full_config.train_limit == limit:
            train_loss = float(folds.loss.sum() - val.loss.sum())
        candidates.append(ScoredEpoch(val.for_metrics(), trial.role == "probe", train_loss))
    return candidates


def estimate_for_new_images(
    scores: Scores, trials: Sequence[Trial], goal: Goal, folder: Folder
) -> Estimate | None:
    """Return the estimate for a fit's winner from its validation `scores`, or None if they are too few."""
    if independent_count(len(scores.ids), scores.groups) < ENOUGH_GROUPS:
        return None
    winner = scores.for_metrics()
    metric = goal.metric.removeprefix("val_")
    candidates = _candidates(trials, folder, winner)
    value = winner.metric(metric) - goal.merit(luck(winner, candidates, goal) if candidates else 0.0)
    lowest, highest = winner.bounds(metric)
    margin = sampling_error(metric, winner) or 0.0
    if (lowest, highest) == (0, 1) and margin > RULE_OF_THREE / winner.independent_count:
        return Estimate(value, *around_share(value, margin))
    return Estimate(value, max(lowest, value - margin), min(highest, value + margin))
