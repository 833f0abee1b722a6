"""Decides whether a task that has failed is tried again."""

import dataclasses
import enum
import math

from thawtune.search.engine.state import SweepState
from thawtune.search.engine.tasks import Task, TrainingTask
from thawtune.search.store.ranking import ranked
from thawtune.spaces.sweep import MAX_TRIALS
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.messages.job import Failure

# How often a task may fail in a row, without finishing an epoch in between. Other kinds get one attempt.
_ATTEMPTS = {"error": 2, "lost": 5}
_KILLS_ALONE = 2  # how often a trial that has the memory to itself may be killed, before it is given up


class RetryDecision(enum.Enum):
    RETRY = enum.auto()
    GIVE_UP = enum.auto()
    STOP_SWEEP = enum.auto()  # the machine has too little memory for any trial


class RetryPolicy:
    def __init__(self, state: SweepState) -> None:
        self._state = state
        self._progress = state.progress
        self.max_running = MAX_TRIALS  # it is lowered when the machine runs out of memory
        self._kills = 0  # of tasks that ran alone, since the last step that succeeded

    def succeeded(self, task: Task) -> None:
        self._kills = 0
        task.failures.clear()

    def decide(self, task: Task, failure: Failure) -> RetryDecision:
        if failure.kind == "killed":
            return self._after_kill(task)
        if failure.kind == "memory":
            return self._after_failed_allocation(task)
        if task.allocation is not None and failure.kind in _ATTEMPTS:
            return self._with_fewer_ranks(task, task.allocation, failure)
        task.failures[failure.kind] += 1
        if task.failures[failure.kind] >= _ATTEMPTS.get(failure.kind, 1):
            return RetryDecision.GIVE_UP
        if failure.kind == "lost":
            self._progress.note(
                f"{task.name.capitalize()} lost its worker in epoch {task.epochs_done} and goes on "
                f"({failure.message})."
            )
        return RetryDecision.RETRY

    def _with_fewer_ranks(self, task: Task, allocation: Allocation, failure: Failure) -> RetryDecision:
        """A refit on all workers cannot wait for a lost one. After an error, DDP itself may be the cause."""
        ranks = allocation.workers // 2 if failure.kind == "lost" else 0
        has_more_than_a_trial = ranks > self._state.job.allocation.workers
        task.allocation = dataclasses.replace(allocation, workers=ranks) if has_more_than_a_trial else None
        given = task.allocation or self._state.job.allocation
        self._progress.note(f"{task.name.capitalize()} goes on with {given} ({failure.message}).")
        return RetryDecision.RETRY

    def _after_failed_allocation(self, task: Task) -> RetryDecision:
        workers = self._state.job.sweep.resources.workers
        microbatch = task.microbatch or math.ceil(task.plan.config.first_batch_size / workers)
        if microbatch == 1:
            return RetryDecision.GIVE_UP
        task.limit_microbatch(microbatch // 2)
        self._progress.note(f"Out of memory: {task.name} goes on with microbatches of {task.microbatch}.")
        return RetryDecision.RETRY

    def _after_kill(self, task: Task) -> RetryDecision:
        """Run fewer trials at once. A trial that does not fit alone fails, if another one has fitted."""
        running = min(len(self._state.active), self.max_running)
        if running > 1:
            self.max_running = running // 2
            self._progress.note(f"Out of memory: trials go on, {self.max_running} at a time.")
            return RetryDecision.RETRY
        self._kills += 1
        if self._kills % _KILLS_ALONE:
            return RetryDecision.RETRY
        scored = ranked(self._state.recorder.trials.values())
        has_others = any(trial.trial != task.trial.trial for trial in scored)
        if isinstance(task, TrainingTask) and has_others and self._kills == _KILLS_ALONE:
            return RetryDecision.GIVE_UP
        return RetryDecision.STOP_SWEEP
