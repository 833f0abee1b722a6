"""What a sweep does after its search. The steps run in order, each when the one before it has ended."""

import dataclasses
import math
import time
from abc import ABC, abstractmethod

from thawtune.search.engine.phase import SweepState
from thawtune.search.engine.tasks import BestEpochTask, FinalTask, RefitTask, RefitTerms
from thawtune.search.progress import Progress
from thawtune.search.store.checkpoint_store import KEPT_TRIALS, finalists
from thawtune.search.store.records import Refit, Trial, ranked
from thawtune.search.strategies.cost_model import COLD_SECONDS
from thawtune.search.strategies.fit.time_budget import TimeBudget, refit_epochs
from thawtune.spaces.plan import Plan
from thawtune.spaces.units import duration_text
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.methods.probe.solver.limits import MAX_LANDMARKS

# Which more images may not take: a trial that overran has cost its worker, and a new one has to start.
_MARGIN_SECONDS = 3 * COLD_SECONDS


class FinalStep(ABC):
    def __init__(self, state: SweepState) -> None:
        self._state = state
        self._job = state.job
        self._recorder = state.recorder

    @abstractmethod
    def is_due(self) -> bool:
        """Return whether the records show that this step has work to do."""

    @abstractmethod
    def tasks(self) -> list[FinalTask]:
        """Return the tasks of a step that is due. They may run at the same time."""

    def seconds_left(self) -> float | None:
        """Return the time that its remaining work will take, or None if there is no estimate."""
        return None


class ScoreFinalists(FinalStep):
    """Scores the test split now that the choice is made, and recomputes best weights that are lost."""

    def is_due(self) -> bool:
        return bool(self.tasks())

    def tasks(self) -> list[FinalTask]:
        trials = list(self._recorder.trials.values())
        is_whole = self._recorder.checkpoints.is_whole
        tested = set()
        if "test" in self._job.catalog.splits:
            tested = {trial.trial for trial in finalists(trials)}
        unscored = [trial for trial in trials if trial.trial in tested and not trial.test]
        lost = [trial for trial in ranked(trials)[:KEPT_TRIALS] if not is_whole(trial.best.checkpoint)]
        chosen = {trial.trial: trial for trial in unscored + lost}
        return [
            BestEpochTask(trial, self._job.plan(trial.full_config), scores_test=number in tested)
            for number, trial in chosen.items()
        ]


class WinnerStep(FinalStep):
    """A final step of a fit. It works on the best trial, and is skipped if the time is too short."""

    def __init__(
        self, state: SweepState, time_budget: TimeBudget, progress: Progress, is_timed: bool
    ) -> None:
        super().__init__(state)
        self._time = time_budget
        self._progress = progress
        self._is_timed = is_timed

    def is_due(self) -> bool:
        winners = ranked(self._recorder.trials.values())
        return bool(winners) and self._is_due_for(winners[0])

    def tasks(self) -> list[FinalTask]:
        winner = ranked(self._recorder.trials.values())[0]
        task = self._task_for(winner, self._time.costs.plan_of(winner))
        return [] if task is None else [task]

    def seconds_left(self) -> float:
        winners = ranked(self._recorder.trials.values())
        if not winners or not self._is_due_for(winners[0]):
            return 0.0
        seconds = self._seconds_for(winners[0], self._time.costs.plan_of(winners[0]))
        return min(seconds, max(0.0, self._time.left + self._time.grace)) if self._is_timed else seconds

    @abstractmethod
    def _seconds_for(self, winner: Trial, plan: Plan) -> float: ...

    @abstractmethod
    def _is_due_for(self, winner: Trial) -> bool: ...

    @abstractmethod
    def _task_for(self, winner: Trial, plan: Plan) -> FinalTask | None: ...

    def _has_time(self, seconds: float, action: str) -> bool:
        if self._is_timed and seconds > self._time.left + self._time.grace:
            self._progress.note(f"No time is left to {action}, which takes about {duration_text(seconds)}.")
            return False
        return True

    def _finished_refit(self, winner: Trial) -> Refit | None:
        refit = self._recorder.refit
        if refit is None or not refit.is_of(winner) or not refit.is_done:
            return None
        return refit if self._recorder.checkpoints.is_whole(refit.checkpoint) else None

    def _terms(self, refit: Refit) -> RefitTerms:
        epoch_size = refit.images / self._time.costs.images("train", self._time.train_limit)
        return RefitTerms(epoch_size, self._time.compute.spare_threads, self._state.reserve.catalog.added)


class RefitWinner(WinnerStep):
    """Trains the winner's plan again, on the training and the validation images."""

    def _is_due_for(self, winner: Trial) -> bool:
        return self._job.sweep.search.refit and self._finished_refit(winner) is None

    def _task_for(self, winner: Trial, plan: Plan) -> FinalTask | None:
        refit = self._recorder.refit
        if refit is None or not refit.is_of(winner) or refit.is_done or not refit.checkpoints:
            refit = self._new_refit(winner, plan)
        plan = self._plan_of(refit, plan)
        seconds = self._expected_seconds(refit, plan)
        if not self._has_time(min(seconds, self._least_seconds(plan)), "refit the winner"):
            return None
        self._recorder.commit_refit(refit)
        self._progress.say(
            f"Refitting {winner.name} on {refit.images:,} images, in about {duration_text(seconds)}."
        )
        terms = self._terms(refit)._replace(allocation=self._allocation(refit), until=self._until(plan))
        return RefitTask(winner, plan, refit, terms)

    def _plan_of(self, refit: Refit, plan: Plan) -> Plan:
        return self._job.plan(plan.config.model_copy(update={"train_limit": refit.train_limit}))

    def _expected_seconds(self, refit: Refit, plan: Plan) -> float:
        remaining = 1 - len(refit.checkpoints) / refit.epochs
        return remaining * self._time.refit_seconds(plan, refit.epochs)

    def _seconds_for(self, winner: Trial, plan: Plan) -> float:
        refit = self._recorder.refit
        if refit is None or not refit.is_of(winner):
            return self._time.refit_seconds(plan, refit_epochs(winner))
        if done := len(refit.checkpoints):
            return refit.seconds / done * (refit.epochs - done)
        return self._expected_seconds(refit, self._plan_of(refit, plan))

    def _least_seconds(self, plan: Plan) -> float:
        """Past its landmarks, a kernel head leaves out the images that it has no time for."""
        config = plan.config
        if (
            not config.has_kernel_head
            or self._time.costs.images("train", config.train_limit) <= MAX_LANDMARKS
        ):
            return math.inf
        return self._time.refit_seconds(
            self._job.plan(config.model_copy(update={"train_limit": MAX_LANDMARKS}))
        )

    def _allocation(self, refit: Refit) -> Allocation | None:
        compute = self._time.compute
        teams = min(refit.teams, compute.teams)
        if teams == 1 or compute.team is None:
            return None
        return dataclasses.replace(compute.team, workers=teams * compute.team.workers)

    def _until(self, plan: Plan) -> float | None:
        """Return when a kernel head has to stop reading images, to be solved and scored in time."""
        if not self._is_timed or not plan.config.has_kernel_head:
            return None
        return time.time() + self._time.left - self._time.seconds_after_reading(plan.config)

    def _new_refit(self, winner: Trial, plan: Plan) -> Refit:
        epochs = refit_epochs(winner)
        seconds = self._time.left - self._time.test_seconds(plan.config) - _MARGIN_SECONDS
        wanted = self._time.refit_plan(plan, epochs, seconds).config.train_limit
        train_limit = self._state.reserve.provide(wanted)
        self._time.checked_images = self._state.reserve.catalog.checked_images
        teams = self._time.refit_teams(plan.config.model_copy(update={"train_limit": train_limit}))
        microbatch = winner.microbatch
        if teams > 1:  # which keeps a rank's memory as it was, should fewer ranks have to do
            microbatch = microbatch or math.ceil(plan.config.batch_size / self._job.allocation.workers)
        costs = self._time.costs
        return Refit(
            trial=winner.trial,
            source=winner.best.checkpoint,
            teams=teams,
            microbatch=microbatch,
            epochs=epochs,
            train_limit=train_limit,
            images=costs.images("train", train_limit) + costs.images("val", None),
        )


class RestoreWinner(WinnerStep):
    """Recomputes the weights of the winner's best epoch, if they are lost."""

    def _is_due_for(self, winner: Trial) -> bool:
        return not self._recorder.checkpoints.is_whole(winner.best.checkpoint)

    def _seconds_for(self, winner: Trial, plan: Plan) -> float:
        return self._time.costs.total(plan, False, (winner.best_epoch or 0) + 1)

    def _task_for(self, winner: Trial, plan: Plan) -> FinalTask | None:
        if not self._has_time(0, "recompute the winner"):
            return None
        # It gets the threads that the trial had, so that the result is the same.
        return BestEpochTask(winner, plan, scores_test=False)


class ScoreWinner(WinnerStep):
    """Scores the test split with the model that will be exported: the refit, or else the winner."""

    def _is_due_for(self, winner: Trial) -> bool:
        scored = self._finished_refit(winner) or winner
        return "test" in self._job.catalog.splits and not scored.test

    def _seconds_for(self, winner: Trial, plan: Plan) -> float:
        return self._time.test_seconds(plan.config)

    def _task_for(self, winner: Trial, plan: Plan) -> FinalTask | None:
        if not self._has_time(self._time.test_seconds(plan.config), "score the test split"):
            return None
        refit = self._finished_refit(winner)
        if refit is not None:
            return RefitTask(winner, plan, refit, self._terms(refit))
        return BestEpochTask(winner, plan, scores_test=True, threads=self._time.compute.spare_threads)


FIT_STEPS = (RefitWinner, RestoreWinner, ScoreWinner)
