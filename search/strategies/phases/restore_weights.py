"""The phase that recomputes the weights of the best trials, if their files are lost."""

from thawtune.search.engine.phase import Phase
from thawtune.search.engine.policy import TimeLimit
from thawtune.search.engine.state import SweepState
from thawtune.search.engine.tasks import BestEpochTask
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Trial


class RestoreWeights(Phase):
    def __init__(self, state: SweepState, limit: TimeLimit, best_trials: int) -> None:
        self._state = state
        self._limit = limit
        self._best_trials = best_trials

    def _lost(self) -> list[Trial]:
        recorder = self._state.recorder
        best = ranked(recorder.trials.values())[: self._best_trials]
        return [trial for trial in best if not recorder.checkpoints.is_whole(trial.best.checkpoint)]

    def has_final_work(self) -> bool:
        return bool(self._lost())

    def final_tasks(self) -> list[BestEpochTask]:
        if self._limit.is_overdue():
            self._state.progress.note("No time is left to recompute the winner's lost weights.")
            return []
        # Each task gets the threads that its trial had, so that the result is the same.
        plan = self._state.job.plan
        return [BestEpochTask(trial, plan(trial.full_config), scores_test=False) for trial in self._lost()]
