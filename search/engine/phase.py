"""The interface through which the coordinator gets trials, and learns when to stop them."""

from abc import ABC, abstractmethod
from typing import Literal

from thawtune.search.engine.tasks import Task, TrainingTask
from thawtune.search.store.image_reserve import ImageReserve
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Phase, Trial
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Job

SPENT = "the time budget is spent"


class SweepState:
    """Where a sweep stands. The coordinator changes it, and its source and final steps read it."""

    def __init__(self, job: Job, recorder: Recorder, reserve: ImageReserve) -> None:
        self.job = job
        self.reserve = reserve
        self.recorder = recorder
        self.active: set[Task] = set()
        self.phase: Phase = "searching"

    def trials(self) -> list[Trial]:
        """Return every trial in order. An active one may be newer than its record, or have none yet."""
        trials = dict(self.recorder.trials)
        for task in self.active:
            if isinstance(task, TrainingTask):
                trials[task.trial.trial] = task.trial
        return [trials[number] for number in sorted(trials)]


class TrialSource(ABC):
    """Chooses a sweep's trials, prunes them, and keeps its time."""

    deadline: float  # by `time.monotonic`
    total: int | None  # the number of trials, or None if the time decides it

    def __init__(self, state: SweepState) -> None:
        self.state = state

    @abstractmethod
    def may_start(self) -> bool:
        """Return whether any trial, new or interrupted, may start now."""

    @abstractmethod
    def next(self) -> tuple[Trial, Plan] | None:
        """Return a new trial, or None if there is none at present."""

    @abstractmethod
    def is_out_of_time(self) -> bool:
        """Return whether the search has used up its time."""

    @abstractmethod
    def has_time_for_epoch(self, task: Task) -> bool:
        """Return whether the trial may begin its next epoch."""

    @abstractmethod
    def after_epoch(self, trial: Trial, plan: Plan) -> str | None:
        """Take note of a trial's new epoch. Return why the trial is pruned, if it is."""

    @abstractmethod
    def ending(self, has_final_work: bool) -> tuple[Literal["finished", "stopped"], str]:
        """Return the state in which the sweep ends, and the reason."""

    def started(self, task: TrainingTask) -> None:  # noqa: B027
        """Take note of a trial that is about to run."""

    def ended(self, trial: Trial) -> None:  # noqa: B027
        """Take note of a trial's outcome."""

    def update(self) -> None:  # noqa: B027
        """Take note of the records, after any of them has changed."""

    def is_overdue(self) -> bool:
        """Return whether the epochs under way are to be given up."""
        return False

    def seconds_allowed(self, plan: Plan) -> float:
        """Return the time that a step of this plan may take, even after the deadline."""
        return 0.0

    def checks_flips(self, trial: Trial) -> bool:
        """Return whether this trial is the one that finds out if horizontal flips do harm."""
        return False
