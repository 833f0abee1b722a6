"""A refit that continues the winner, and takes its length from the speed of its own first epochs."""

import math
import time

from thawtune.search.engine.tasks import RefitTask, RefitTerms
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Refit, Trial
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.tuning.time_left import affordable_epochs
from thawtune.search.strategies.tuning.trunks import longest_length
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Report

_TIMED_SHARE = 1 / 4  # of the planned epochs


class PacedRefitTask(RefitTask):
    """No trial has shown how fast a refit's threads or ranks are, so its planned length is a guess.

    The first half of a continued refit has a constant rate. Until that ends, the length can still change.
    """

    def __init__(
        self, winner: Trial, plan: Plan, refit: Refit, terms: RefitTerms, time_budget: TimeBudget
    ) -> None:
        super().__init__(winner, plan, refit, terms)
        self._time = time_budget
        self._timed_epochs = max(2, int(_TIMED_SHARE * refit.epochs))
        self._epoch_ends: list[float] = []

    def record(self, report: Report, recorder: Recorder) -> bool:
        goes_on = super().record(report, recorder)
        self._epoch_ends.append(time.monotonic())
        has_constant_rate = 2 * self.epochs_done <= self._refit.epochs
        if len(self._epoch_ends) == self._timed_epochs and has_constant_rate:
            self._change_length(self._best_length(), recorder)
        return goes_on

    def _best_length(self) -> int:
        ends = self._epoch_ends
        epoch_seconds = (ends[-1] - ends[0]) / (len(ends) - 1)  # the first epoch also had the set-up
        seconds_left = self._time.left - self._time.test_seconds(self.plan.config)
        affordable = self.epochs_done + math.floor(affordable_epochs(seconds_left, epoch_seconds))
        longest = longest_length(self._time.job, self.plan.config)
        return max(2 * self.epochs_done, min(affordable, longest))

    def _change_length(self, epochs: int, recorder: Recorder) -> None:
        if epochs == self._refit.epochs:
            return
        self._refit = self._refit.model_copy(update={"epochs": epochs})
        recorder.commit_refit(self._refit)
        self.plan = self._time.job.plan(self._refit.config(self.plan.config))
        self.has_new_plan = True
