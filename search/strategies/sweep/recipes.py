"""The phase that runs the standard recipes, with which the search is compared."""

from collections import deque

from thawtune.search.engine.phase import Phase, Start, TrialRecords
from thawtune.spaces.config import Config
from thawtune.spaces.presets import recipes
from thawtune.trainables.messages.job import Job


def recipes_of(job: Job) -> dict[str, Config]:
    typical = job.sweep.full_space.typical(job.sweep.epochs)
    return recipes(typical, job.sweep.epochs, job.model_info(typical).rates)


class Recipes(Phase):
    def __init__(self, job: Job, records: TrialRecords) -> None:
        self._job = job
        wanted = recipes_of(job) if job.sweep.search.runs_recipes else {}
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
