"""The phase that stops searched trials where a Ray Tune scheduler says so. The recipes run to their end."""

from thawtune.search.engine.phase import Phase, Stop, TrialRecords
from thawtune.search.store.records import Trial
from thawtune.search.strategies.strategy import Scheduler
from thawtune.spaces.plan import Plan


class Pruning(Phase):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Stop | None:
        reason = self._scheduler.why_stop(trial) if trial.role == "searched" else None
        return None if reason is None else Stop(reason)

    def ended(self, trial: Trial) -> None:
        if trial.role == "searched":
            self._scheduler.ended(trial)
