"""The phase that scores the best searched trial and the recipes on the test split, after the search."""

from thawtune.search.engine.phase import Phase
from thawtune.search.engine.state import SweepState
from thawtune.search.engine.tasks import BestEpochTask
from thawtune.search.store.checkpoint_store import finalists
from thawtune.search.store.records import Trial


class ScoreFinalists(Phase):
    def __init__(self, state: SweepState) -> None:
        self._job = state.job
        self._recorder = state.recorder

    def _unscored(self) -> list[Trial]:
        if "test" not in self._job.catalog.splits:
            return []
        return [trial for trial in finalists(list(self._recorder.trials.values())) if not trial.test]

    def has_final_work(self) -> bool:
        return bool(self._unscored())

    def final_tasks(self) -> list[BestEpochTask]:
        plan = self._job.plan
        return [BestEpochTask(trial, plan(trial.full_config), scores_test=True) for trial in self._unscored()]
