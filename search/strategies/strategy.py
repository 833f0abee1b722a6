"""What differs between `run` and `fit`: the preparation, the phases and the verdict."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.policy import Policy
from thawtune.search.engine.state import SweepState
from thawtune.search.evidence.verdict import Verdict
from thawtune.search.launch import Launch
from thawtune.search.setup.preparation import Announce
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Refit, Summary, SweepRecord, Trial
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.proposer import Proposer
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job


class Scheduler(Protocol):
    """A Ray Tune scheduler, as the phases see it."""

    def why_stop(self, trial: Trial) -> str | None:
        """Return why the trial stops after its latest epoch, if it does."""

    def ended(self, trial: Trial) -> None:
        """Take note of a trial's outcome."""


class TuneParts(NamedTuple):
    scheduler: Scheduler  # the user's, or else thawtune's own
    searcher: Proposer | None  # the user's


class Expectation(NamedTuple):
    """What the user is told of the sweep's time and disk before it starts."""

    text: str
    cache_bytes: int


class Strategy(ABC):
    """The driver makes one strategy for each call of `run`, `fit` or `resume`."""

    saves_winning_sweep: ClassVar[bool] = False  # as sweep.yaml in the run folder

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    @classmethod
    def resuming(cls, launch: Launch, folder: RunFolder, changes: dict[str, Any]) -> "Strategy":
        """Return the strategy that continues this run folder, with these changes to `search`."""
        return cls(launch)

    @property
    def began(self) -> float | None:
        """When the sweep's time began to count, by `time.monotonic`. None is when its first trial starts."""
        return None

    @abstractmethod
    def prepare(
        self, sweep: Sweep, code_folder: str | None, stack: contextlib.ExitStack, announce: Announce
    ) -> PreparedSweep:
        """Check a new sweep against its data and its models."""

    def run_before_ray(self, opened: Callable[[], contextlib.AbstractContextManager[Coordinator]]) -> None:  # noqa: B027
        """Run any trials of a new sweep that need not wait for Ray."""

    def add_models(  # noqa: B027
        self, prepared: PreparedSweep, folder: RunFolder, stack: contextlib.ExitStack, announce: Announce
    ) -> None:
        """Examine and store the models that the sweep may try and does not have yet."""

    @abstractmethod
    def training_images_needed(self, prepared: PreparedSweep, compute: Compute) -> int | None:
        """Return how many training images the trials need, if that may be more than `data.sample` drew."""

    @abstractmethod
    def expectation(self, prepared: PreparedSweep, job: Job, compute: Compute) -> Expectation | None:
        """Return what to tell the user before the first trial, if anything."""

    @abstractmethod
    def policy(
        self, state: SweepState, prepared: PreparedSweep, compute: Compute, parts: TuneParts
    ) -> Policy:
        """Return the phases and the time limit."""

    def clean_up(self, folder: RunFolder, recorder: Recorder) -> None:  # noqa: B027
        """Delete what the run folder no longer needs, once the last task has ended."""

    @staticmethod
    @abstractmethod
    def verdict(record: SweepRecord, summary: Summary, refit: Refit | None, folder: Folder) -> Verdict:
        """Say from the records what the search has gained. `refit` is the winner's, if it is done."""
