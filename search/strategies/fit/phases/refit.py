"""The phase that trains the winner again, on all the images that the time allows."""

import dataclasses
import math
import time

from thawtune.search.engine.tasks import FinalTask, RefitTask
from thawtune.search.store.records import Refit, Trial
from thawtune.search.strategies.fit.paced_refit import PacedRefitTask
from thawtune.search.strategies.fit.phases.winner_phase import WinnerPhase
from thawtune.search.strategies.fit.time_budget import Continuation, refit_epochs
from thawtune.search.strategies.tuning.trunks import longest_length
from thawtune.spaces.plan import Plan
from thawtune.spaces.units import duration_text
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.methods.cost import COLD_SECONDS
from thawtune.trainables.methods.probe.solver.limits import MAX_LANDMARKS

# A larger refit must leave this much time unused. A trial that overran has lost its worker, and a new worker
# has to start first.
_MARGIN_SECONDS = 3 * COLD_SECONDS
_USED_SHARE = 0.97  # of the time left, by a refit that continues the winner


class RefitWinner(WinnerPhase):
    """Trains the winner's plan again on the training and the validation images, or continues it on those."""

    def _is_due_for(self, winner: Trial) -> bool:
        return self._job.sweep.search.refit and self._finished_refit(winner) is None

    def _task_for(self, winner: Trial, plan: Plan) -> FinalTask | None:
        refit = self._recorder.refit
        if refit is None or not refit.is_of(winner) or refit.is_done or not refit.checkpoints:
            refit = self._new_refit(winner, plan)
        seconds = self._expected_seconds(refit, plan)
        plan = self._job.plan(refit.config(plan.config))
        if not self._has_time(min(seconds, self._least_seconds(plan)), "refit the winner"):
            return None
        self._recorder.commit_refit(refit)
        how = ", from its last epoch on" if refit.inherited else ""
        self._progress.say(
            f"Refitting {winner.name} on {refit.images:,} images{how}, in about {duration_text(seconds)}."
        )
        terms = self._terms(refit)._replace(allocation=self._allocation(refit), until=self._until(plan))
        if refit.inherited and self._is_timed:
            return PacedRefitTask(winner, plan, refit, terms, self._time)
        return RefitTask(winner, plan, refit, terms)

    def _expected_seconds(self, refit: Refit, winner: Plan) -> float:
        remaining = 1 - len(refit.checkpoints) / refit.epochs
        if refit.inherited:
            return remaining * self._time.continued_seconds(
                winner, Continuation(refit.train_limit, refit.epochs)
            )
        return remaining * self._time.refit_seconds(self._job.plan(refit.config(winner.config)), refit.epochs)

    def _seconds_for(self, winner: Trial, plan: Plan) -> float:
        refit = self._recorder.refit
        if refit is None or not refit.is_of(winner):
            if (continuation := self._continuation(winner, plan)) is not None:
                return self._time.continued_seconds(plan, continuation)
            return self._time.refit_seconds(plan, refit_epochs(winner))
        if done := len(refit.checkpoints):
            return refit.seconds / done * (refit.epochs - done)
        return self._expected_seconds(refit, plan)

    def _least_seconds(self, plan: Plan) -> float:
        """Past its landmarks, a kernel head leaves out the images that it has no time for."""
        config = plan.config
        if (
            not config.has_kernel_head
            or self._time.timings.count("train", config.train_limit) <= MAX_LANDMARKS
        ):
            return math.inf
        return self._time.refit_seconds(self._job.plan(config.changed(train_limit=MAX_LANDMARKS)))

    def _allocation(self, refit: Refit) -> Allocation | None:
        compute = self._time.compute
        ddp_scale = min(refit.ddp_scale, compute.ddp_scale)
        if ddp_scale == 1 or compute.ddp_allocation is None:
            return None
        return dataclasses.replace(compute.ddp_allocation, workers=ddp_scale * compute.ddp_allocation.workers)

    def _until(self, plan: Plan) -> float | None:
        """Return when a kernel head has to stop reading images, to be solved and scored in time."""
        if not self._is_timed or not plan.config.has_kernel_head:
            return None
        return time.time() + self._time.left - self._time.seconds_after_reading(plan)

    def _seconds_left(self, plan: Plan) -> float:
        return self._time.left - self._time.test_seconds(plan.config)

    def _continuation(self, winner: Trial, plan: Plan) -> Continuation | None:
        """Return None if the refit has to start afresh, or if the time allows the winner's whole plan."""
        is_stored = self._recorder.checkpoints.is_resumable(winner.history[-1].checkpoint)
        if not is_stored or not self._time.may_continue(plan.config):
            return None
        continuation = self._time.continuation(plan, _USED_SHARE * self._seconds_left(plan) - COLD_SECONDS)
        is_shortened = winner.branch is not None and winner.epochs < longest_length(self._job, plan.config)
        is_whole = winner.status == "completed" and not is_shortened
        if not continuation.epochs or (is_whole and continuation.epochs >= winner.epochs):
            return None
        return continuation

    def _new_refit(self, winner: Trial, plan: Plan) -> Refit:
        continuation = self._continuation(winner, plan)
        if continuation is None:
            epochs = refit_epochs(winner)
            wanted = self._time.refit_plan(
                plan, epochs, self._seconds_left(plan) - _MARGIN_SECONDS
            ).config.train_limit
        else:
            wanted, epochs = continuation
        train_limit = self._state.reserve.provide(wanted)
        self._time.checked_images = self._state.reserve.catalog.checked_images
        ddp_scale = self._time.refit_ddp_scale(plan.config.changed(train_limit=train_limit))
        microbatch = winner.microbatch
        if ddp_scale > 1:  # a rank then needs no more memory than the trial did, even if fewer ranks are free
            microbatch = microbatch or math.ceil(plan.config.first_batch_size / self._job.allocation.workers)
        timings = self._time.timings
        return Refit(
            trial=winner.trial,
            source=winner.best.checkpoint,
            ddp_scale=ddp_scale,
            microbatch=microbatch,
            epochs=epochs,
            inherited=0 if continuation is None else winner.epochs,
            train_limit=train_limit,
            images=timings.count("train", train_limit) + timings.count("val"),
        )
