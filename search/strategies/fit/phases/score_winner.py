"""The phase that scores a fit's model on the test split."""

from thawtune.search.engine.tasks import BestEpochTask, FinalTask, RefitTask
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.phases.winner_phase import WinnerPhase
from thawtune.spaces.plan import Plan


class ScoreWinner(WinnerPhase):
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
