"""What the phases after a fit's search have in common."""

from abc import ABC, abstractmethod

from thawtune.search.engine.phase import Phase
from thawtune.search.engine.state import SweepState
from thawtune.search.engine.tasks import FinalTask, RefitTerms
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Refit, Trial
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.spaces.plan import Plan
from thawtune.spaces.units import duration_text


class WinnerPhase(Phase, ABC):
    """Works on the best trial once the search is over. If it `is_timed`, it is skipped for lack of time."""

    def __init__(self, state: SweepState, time_budget: TimeBudget, is_timed: bool) -> None:
        self._state = state
        self._job = state.job
        self._recorder = state.recorder
        self._time = time_budget
        self._progress = state.progress
        self._is_timed = is_timed

    def has_final_work(self) -> bool:
        winners = ranked(self._recorder.trials.values())
        return bool(winners) and self._is_due_for(winners[0])

    def final_tasks(self) -> list[FinalTask]:
        winner = ranked(self._recorder.trials.values())[0]
        task = self._task_for(winner, self._time.costs.plan_of(winner))
        return [] if task is None else [task]

    def final_seconds(self) -> float:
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
        epoch_size = refit.images / self._time.timings.count("train", self._time.train_limit)
        return RefitTerms(epoch_size, self._time.compute.spare_threads, self._state.reserve.catalog.added)
