"""Where a sweep stands. The coordinator changes it, and the phases read it."""

import itertools

from thawtune.search.engine.phase import Start, TrialRecords
from thawtune.search.engine.tasks import Task, TrainingTask
from thawtune.search.progress import Progress
from thawtune.search.store.image_reserve import ImageReserve
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Activity, Goal, Trial
from thawtune.trainables.messages.job import Job


class SweepState:
    def __init__(
        self, job: Job, goal: Goal, recorder: Recorder, reserve: ImageReserve, progress: Progress
    ) -> None:
        self.job = job
        self.goal = goal
        self.recorder = recorder
        self.reserve = reserve
        self.progress = progress
        self.active: set[Task] = set()
        self.activity: Activity = "searching"
        taken = set(recorder.trials)
        self._free_numbers = (number for number in itertools.count() if number not in taken)
        self._next_number = next(self._free_numbers)
        self._numbers_given: list[int] = []

    def records(self) -> TrialRecords:
        active = [task.trial for task in self.active if isinstance(task, TrainingTask)]
        return TrialRecords(self.recorder.trials, active, self._next_number)

    def new_trial(self, start: Start) -> Trial:
        """Return the record of a new trial, with the lowest number that is free."""
        trial = start.trial(self._next_number, self.goal)
        self._numbers_given.append(trial.trial)
        self._next_number = next(self._free_numbers)
        return trial

    @property
    def has_unrecorded_trials(self) -> bool:
        """Whether a new trial never got a worker. It has no record, so a resume draws it again."""
        return any(number not in self.recorder.trials for number in self._numbers_given)
