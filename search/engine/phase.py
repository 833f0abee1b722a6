"""A phase is one part of a strategy. The coordinator asks the phases, in order, what to do."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from thawtune.search.engine.tasks import FinalTask
from thawtune.search.store.records import Branch, Goal, Role, Trial
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Check


class TrialRecords:
    """The sweep's trials at one moment. A phase decides from these alone, so a resume needs nothing more."""

    def __init__(self, stored: Mapping[int, Trial], active: Sequence[Trial], next_number: int) -> None:
        self._stored = stored
        self.active = active  # the trials that have a worker, or wait for one
        self.next_number = next_number  # that a new trial would get

    @functools.cached_property
    def trials(self) -> list[Trial]:
        """Every trial, by number. An active trial may be newer than its stored record, or have none yet."""
        trials = dict(self._stored) | {trial.trial: trial for trial in self.active}
        return [trials[number] for number in sorted(trials)]

    @property
    def searched(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.role == "searched"]


class Start(NamedTuple):
    """Start a new trial."""

    plan: Plan
    role: Role
    recipe: str | None = None
    tuned: tuple[str, ...] = ()  # the keys that were searched
    is_trunk: bool = False
    branch: Branch | None = None

    def trial(self, number: int, goal: Goal) -> Trial:
        active = self.plan.active_config
        effective = self.plan.effective_config
        return Trial(
            trial=number,
            goal=goal,
            role=self.role,
            recipe=self.recipe,
            config={key: value for key, value in effective.items() if key in active or key in self.tuned},
            tuned=self.tuned,
            drawn=self.plan.config.flat(),
            is_trunk=self.is_trunk,
            branch=self.branch,
        )


class Resume(NamedTuple):
    """Continue a paused or an interrupted trial from its last epoch."""

    trial: int


class Wait:
    """Start nothing until an active trial has finished an epoch. The later phases are not asked."""


class Pause(NamedTuple):
    """Take the worker from a trial, so that a phase can resume it later."""

    reason: str


class Stop(NamedTuple):
    """End a trial as pruned."""

    reason: str


Action = Start | Resume | Wait


class Phase:
    """A subclass overrides the methods that it needs. Each default does nothing."""

    def next(self, records: TrialRecords) -> Action | None:
        """Return what to do with a free worker, or None to leave that to the later phases."""
        return None

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Pause | Stop | None:
        """Return None if the trial may go on.

        Every phase is told of every epoch of every trial. The first decision counts.
        """
        return None

    def checks(self, trial: Trial, records: TrialRecords) -> set[Check]:
        """Return what the trial's worker is to check in passing."""
        return set()

    def started(self, trial: Trial) -> None:
        """Take note of a trial that is about to run."""

    def ended(self, trial: Trial) -> None:
        """Take note of a trial's outcome."""

    def update(self, records: TrialRecords) -> None:
        """Take note of the records, after any of them has changed."""

    def has_final_work(self) -> bool:
        """Return whether the records show that this phase has work to do once the search is over."""
        return False

    def final_tasks(self) -> Sequence[FinalTask]:
        """Return that work. It is asked for once, when the tasks of the earlier phases have ended."""
        return ()

    def final_seconds(self) -> float | None:
        """Return the time that the rest of that work will take, or None if there is no estimate."""
        return None if self.has_final_work() else 0.0
