"""Chooses a fit's winner by comparing trials on the same images."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from thawtune.search.evidence.sampling_error import CLEAR_LEAD, Z_95, sampling_error
from thawtune.search.store.ranking import ranked_by_score
from thawtune.search.store.records import Goal, Trial
from thawtune.search.store.stored_scores import checkpoint_scores
from thawtune.trainables.data.loaders.split import Split, group_numbers
from thawtune.trainables.messages.job import Job
from thawtune.trainables.problems.scores import Scores

_MAX_ERRORS = (
    5.0  # a lead is capped at this many standard errors, so that neither metric nor loss decides alone
)
_RIVALS = 5  # only this many tuned trials are compared: those with the best metric
# A larger refit counts in a trial's favour if it has at least this many times the images of its rival's.
_MORE_IMAGES = 1.5
_LEARNING_EXPONENT = 0.1  # the error is assumed to be proportional to images ** -exponent


class Lead(NamedTuple):
    """By how many standard errors one model is ahead of another, on the same images."""

    metric: float
    loss: float

    @property
    def mean(self) -> float:
        return (self.metric + self.loss) / 2

    @property
    def is_clear(self) -> bool:
        return self.metric >= 0 and self.mean > CLEAR_LEAD


def _standard_errors_ahead(metric: str, ours: Scores, theirs: Scores) -> float:
    difference = ours.metric(metric) - theirs.metric(metric)
    if not ours.higher_is_better[metric]:
        difference = -difference
    error = (sampling_error(metric, ours, theirs) or 0.0) / Z_95
    return float(np.clip(difference / max(error, 1e-12), -_MAX_ERRORS, _MAX_ERRORS))


def lead_of(metric: str, ours: Scores, theirs: Scores) -> Lead:
    """Compare two models on the images that both have scored."""
    _, our_places, their_places = np.intersect1d(ours.ids, theirs.ids, return_indices=True)
    ours = ours.take(our_places)
    theirs = theirs.take(their_places)
    return Lead(_standard_errors_ahead(metric, ours, theirs), _standard_errors_ahead("loss", ours, theirs))


def _error_ratio(metric: str, ours: Scores, theirs: Scores) -> float:
    """Return our error over theirs: the geometric mean of that ratio for the metric and for the loss."""

    def error(scores: Scores, name: str) -> float:
        value = scores.metric(name)
        return 1 - value + 1 / len(scores.ids) if scores.higher_is_better[name] else max(value, 1e-12)

    return math.sqrt(math.prod(error(ours, name) / error(theirs, name) for name in (metric, "loss")))


def _with_groups(scores: Scores, splits: Sequence[Split]) -> Scores:
    """Mark relatives. The ids of each split follow those of the split before it."""
    names = [split.entry(sample).group for split in splits for sample in range(len(split))]
    if not any(names):
        return scores
    return dataclasses.replace(scores, groups=group_numbers(names[sample] for sample in scores.ids))


def _without_repeats(order: list[Trial]) -> list[Trial]:
    """Of ranked trials that share their best epoch, keep the first."""
    by_checkpoint: dict[str, Trial] = {}
    for trial in order:
        by_checkpoint.setdefault(trial.best.checkpoint, trial)
    return list(by_checkpoint.values())


def _on_most_images(probes: list[Trial]) -> list[Trial]:
    """Leave out each probe that has been repeated on more images."""

    def is_repeated(trial: Trial) -> bool:
        limit = trial.full_config.train_limit or math.inf
        unlimited = {"train_limit": None}
        alike = (other for other in probes if other.drawn | unlimited == trial.drawn | unlimited)
        return any((other.full_config.train_limit or math.inf) > limit for other in alike)

    return [trial for trial in probes if not is_repeated(trial)]


class _Evidence(NamedTuple):
    """A trial's scores at its best temperature, so that the loss does not punish label smoothing."""

    val: Scores
    held_out: Scores | None  # of a kernel head: the validation images, and training images left out in turn


class WinnerChooser:
    """Finds the best probe and the best tuned trial, and decides between the two.

    A probe is cross-validated on the training images too, and a tuned trial is scored on the validation
    images only. So a tuned trial has to lead the probe by more than noise, unless its refit will train it for
    much longer.
    """

    def __init__(
        self,
        job: Job,
        goal: Goal,
        refit_images: Callable[[Trial], int] = lambda _: 1,
        refit_trains_longer: Callable[[Trial], bool] = lambda _: False,
    ) -> None:
        """`refit_images` says on how many images a trial would be refitted."""
        self._refit_trains_longer = refit_trains_longer
        self._refit_images = refit_images
        self._images: dict[int, int] = {}  # the present answers of `refit_images`, by trial
        self._job = job
        self._metric = goal.metric.removeprefix("val_")
        self._evidence: dict[str, _Evidence] = {}  # by checkpoint
        self._leads: dict[tuple[str, str], Lead] = {}

    def _read(self, trial: Trial) -> _Evidence | None:
        job = self._job
        checkpoint = trial.best.checkpoint
        if checkpoint in self._evidence:
            return self._evidence[checkpoint]
        val = checkpoint_scores(job.folder, checkpoint, "val")
        if val is None:
            return None
        splits = job.catalog.splits
        calibrated = job.catalog.problem.at_best_temperature
        held_out = checkpoint_scores(job.folder, checkpoint, "folds")
        if held_out is not None:
            train = job.catalog.training(trial.full_config.train_limit)
            held_out = _with_groups(calibrated(held_out), [train, splits["val"]])
        self._evidence[checkpoint] = _Evidence(_with_groups(calibrated(val), [splits["val"]]), held_out)
        return self._evidence[checkpoint]

    def _paired(self, trial: Trial, rival: Trial) -> tuple[Scores, Scores]:
        ours, theirs = (self._evidence[each.best.checkpoint] for each in (trial, rival))
        has_same_images = trial.full_config.train_limit == rival.full_config.train_limit
        if has_same_images and ours.held_out is not None and theirs.held_out is not None:
            return ours.held_out, theirs.held_out
        return ours.val, theirs.val

    def _lead(self, trial: Trial, rival: Trial) -> Lead:
        pair = (trial.best.checkpoint, rival.best.checkpoint)
        if pair not in self._leads:
            self._leads[pair] = lead_of(self._metric, *self._paired(trial, rival))
        return self._leads[pair]

    def _outgrows(self, trial: Trial, rival: Trial) -> bool:
        """Return whether the trial is so much cheaper to refit that its further images put it ahead."""
        for each in (trial, rival):
            if each.trial not in self._images:
                self._images[each.trial] = self._refit_images(each)
        growth = self._images[trial.trial] / self._images[rival.trial]
        if growth < _MORE_IMAGES:
            return False
        return _error_ratio(self._metric, *self._paired(trial, rival)) < growth**_LEARNING_EXPONENT

    def _beats(self, trial: Trial, rival: Trial, needs_clear_lead: bool = False) -> bool:
        if self._outgrows(trial, rival):
            return True
        lead = self._lead(trial, rival)
        leads = lead.is_clear if needs_clear_lead else lead.mean > 0
        return leads and not self._outgrows(rival, trial)

    def _best(self, trials: Iterable[Trial]) -> Trial | None:
        """Return the best of trials that were judged alike. Among equals it is the earliest."""
        readable = sorted((t for t in trials if self._read(t) is not None), key=lambda trial: trial.trial)
        if not readable:
            return None
        return functools.reduce(lambda best, trial: trial if self._beats(trial, best) else best, readable)

    def _best_tuned(self, order: list[Trial]) -> Trial | None:
        """A trunk that was cut off needs a clear lead over the branches, which have trained for longer."""
        unpruned = [trial for trial in order if trial.status != "pruned"]
        best = self._best(_without_repeats(unpruned or order)[:_RIVALS])
        if best is None or not best.is_unfinished_trunk:
            return best
        branch = self._best(
            [trial for trial in order if trial.branch and trial.status == "completed"][:_RIVALS]
        )
        return best if branch is None or self._beats(best, branch, needs_clear_lead=True) else branch

    def finalists(self, trials: Iterable[Trial]) -> list[Trial]:
        """Return the best probe and the best tuned trial, the winner first. Running trials do not count."""
        self._images = {}
        ended = ranked_by_score(trial for trial in trials if trial.status != "running")
        probe = self._best(_on_most_images([trial for trial in ended if trial.role == "probe"]))
        tuned = self._best_tuned([trial for trial in ended if trial.role != "probe"])
        if probe is None or tuned is None:
            return [trial for trial in (probe, tuned) if trial is not None]
        is_judged_on_more = self._evidence[probe.best.checkpoint].held_out is not None
        wins = self._beats(
            tuned, probe, needs_clear_lead=is_judged_on_more and not self._refit_trains_longer(tuned)
        )
        return [tuned, probe] if wins else [probe, tuned]
