"""The trials of `run`: the recipes, then what the search algorithm proposes."""

import math
import time
from typing import Literal, Protocol

from thawtune.search.engine.phase import SPENT, SweepState, TrialSource
from thawtune.search.engine.tasks import Task, TrainingTask
from thawtune.search.store.records import Trial
from thawtune.search.store.stop_requests import ASKED
from thawtune.search.strategies.sweep.search import TrialQueue
from thawtune.spaces.plan import Plan


class Judge(Protocol):
    """Decides which searched trials are pruned."""

    def judge(self, trial: Trial) -> str | None:
        """Return why the trial stops after its latest epoch, if it does."""

    def ended(self, trial: Trial) -> None:
        """Take note of a trial's outcome."""


class SweepSource(TrialSource):
    """Takes trials from a queue, until the queue is empty or the time budget is spent."""

    def __init__(self, state: SweepState, queue: TrialQueue, pruner: Judge) -> None:
        super().__init__(state)
        self._queue = queue
        self._pruner = pruner
        budget = state.job.sweep.search.time_budget
        self.deadline = math.inf if budget is None else time.monotonic() + budget
        self.total = len(state.recorder.trials) + queue.left

    def may_start(self) -> bool:
        return not self.is_out_of_time()

    def next(self) -> tuple[Trial, Plan] | None:
        return self._queue.next(may_wait=bool(self.state.active))

    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def has_time_for_epoch(self, task: Task) -> bool:
        return not self.is_out_of_time()

    def started(self, task: TrainingTask) -> None:
        if task.trial.role == "searched":
            self._queue.proposer.started(task.trial)

    def after_epoch(self, trial: Trial, plan: Plan) -> str | None:
        self._queue.forks.reached(plan, trial)
        if trial.role != "searched":
            return None
        self._queue.proposer.reported(trial)
        return self._pruner.judge(trial)

    def ended(self, trial: Trial) -> None:
        if trial.role == "searched":
            self._queue.proposer.ended(trial)
            self._pruner.ended(trial)

    def ending(self, has_final_work: bool) -> tuple[Literal["finished", "stopped"], str]:
        recorder = self.state.recorder
        has_open_trials = any(trial.is_open for trial in recorder.trials.values())
        has_trials = has_open_trials or self._queue.has_more(recorder.trials)
        if recorder.stops.for_sweep and (has_trials or has_final_work):
            return "stopped", ASKED
        if has_trials:
            return "stopped", SPENT
        return "finished", self._queue.why_exhausted
