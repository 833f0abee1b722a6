"""What a strategy gives the coordinator: a list of phases, and the time limit within which they run."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from thawtune.search.engine.phase import Action, Pause, Phase, Stop, TrialRecords
from thawtune.search.store.records import Trial
from thawtune.spaces.plan import Plan

SPENT = "the time budget is spent"


class TimeLimit:
    """No trial starts and no epoch begins after the deadline. A subclass may end the search earlier."""

    def __init__(self, deadline: float = math.inf) -> None:
        self.deadline = deadline  # by `time.monotonic`

    def update(self, records: TrialRecords) -> None:
        """Take note of the records, after any of them has changed."""

    def is_spent(self) -> bool:
        """Return whether the search has used up its time."""
        return time.monotonic() >= self.deadline

    def allows_trials(self) -> bool:
        """Return whether any trial may start or resume now."""
        return not self.is_spent()

    def allows_epoch(self, trial: Trial, plan: Plan) -> bool:
        """Return whether the trial may begin its next epoch."""
        return not self.is_spent()

    def is_overdue(self) -> bool:
        """Return whether the tasks under way are to be given up."""
        return False

    def seconds_allowed(self, plan: Plan) -> float:
        """Return the time that a step of this plan may take, even after the deadline."""
        return 0.0


class Ending(NamedTuple):
    state: Literal["finished", "stopped"]
    reason: str


class Policy(ABC):
    def __init__(self, phases: Sequence[Phase], limit: TimeLimit, total: int | None) -> None:
        self.phases = phases
        self.limit = limit
        self.total = total  # the number of trials, or None if the time decides it

    def next(self, records: TrialRecords) -> Action | None:
        """Return the action of the first phase that has one."""
        for phase in self.phases:
            if (action := phase.next(records)) is not None:
                return action
        return None

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Pause | Stop | None:
        decisions = [phase.after_epoch(trial, plan, records) for phase in self.phases]
        return next((decision for decision in decisions if decision is not None), None)

    def update(self, records: Callable[[], TrialRecords]) -> None:
        """Tell the phases and the time limit that the records have changed. A phase may change them again."""
        for phase in self.phases:
            phase.update(records())
        self.limit.update(records())

    def has_final_work(self) -> bool:
        return any(phase.has_final_work() for phase in self.phases)

    @abstractmethod
    def ending(self) -> Ending:
        """Return the state in which the sweep ends, once no task is left."""
