"""How long the driver waits for one step of a task: an epoch, or a scoring."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from thawtune.search.store.records import Trial
from thawtune.spaces.units import duration_text
from thawtune.trainables.messages.job import Failure, Job

GRACE_SECONDS = 45.0  # enough for a worker to load its libraries
_GRACE_SHARE = 0.25  # of the budget
# An epoch may take this many times as long as the longest epoch so far.
_SLOWER = 3
_QUIET_SECONDS = 300.0


class Step(NamedTuple):
    epochs: float = 1  # that it may have to train, since lost ones are computed again
    scores: bool = False  # the test split
    is_first: bool = True  # of its task


class StepTimeouts:
    def __init__(self, job: Job, deadline: float, earlier: Iterable[Trial]) -> None:
        self._search = job.sweep.search
        self._deadline = deadline
        splits = job.catalog.splits
        self._test_share = len(splits.get("test", ())) / len(splits["train"])
        self.longest = max((epoch.seconds for trial in earlier for epoch in trial.history), default=0.0)

    def is_unusual(self, seconds: float) -> bool:
        return seconds > max(_QUIET_SECONDS, 2 * _SLOWER * self.longest)

    def verdict(self, step: Step, seconds: float, expected: float) -> Failure | None:
        """Return the failure of a step that has taken so many seconds, or None if it may go on."""
        work = step.epochs + step.scores * self._test_share
        limit = self._search.epoch_timeout or math.inf
        if seconds > limit * work + GRACE_SECONDS * step.is_first:
            return Failure(
                "timeout", f"an epoch took more than {duration_text(limit)} (search.epoch_timeout)"
            )
        share = _GRACE_SHARE * (self._search.time_budget or 0)
        grace = max(GRACE_SECONDS, share, _SLOWER * self.longest * work, _SLOWER * expected)
        if min(seconds, time.monotonic() - self._deadline) > grace:
            return Failure("overdue", f"its epoch had not ended {duration_text(grace)} after the time budget")
        return None
