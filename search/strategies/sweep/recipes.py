"""The phase that runs the standard recipes, with which the search is compared."""

from collections import deque
from collections.abc import Mapping

from thawtune.search.engine.phase import Phase, Start, TrialRecords
from thawtune.spaces.config import Config, Value
from thawtune.spaces.presets import recipes
from thawtune.trainables.messages.job import Job


def recipes_of(job: Job, **changes: Value) -> dict[str, Config]:
    if not job.sweep.search.runs_recipes:
        return {}
    typical = job.sweep.full_space.typical(job.sweep.epochs).changed(**changes)
    return recipes(typical, job.sweep.epochs, job.model_info(typical).rates)


class Recipes(Phase):
    def __init__(self, job: Job, records: TrialRecords, wanted: Mapping[str, Config]) -> None:
        self._job = job
        begun = {trial.recipe for trial in records.trials}
        self._waiting = deque((name, config) for name, config in wanted.items() if name not in begun)

    @property
    def left(self) -> int:
        return len(self._waiting)

    def next(self, records: TrialRecords) -> Start | None:
        if not self._waiting:
            return None
        name, config = self._waiting.popleft()
        return Start(self._job.plan(config), "recipe", name)
