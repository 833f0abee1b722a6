"""The interface through which a worker trains, restores and scores one trial."""

from typing import Any, NamedTuple, Protocol

from thawtune.trainables.audit.findings import Findings
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.problems.scores import Scores


class Diverged(Exception):
    """The loss is not finite."""


class EpochOutcome(NamedTuple):
    """What a learner has after an epoch."""

    scores: Scores  # of the validation split
    metrics: dict[str, float]
    train_loss: float | None = None  # None if the stage trained nothing
    images_per_second: float | None = None
    findings: Findings | None = None  # of a fit's audit
    kernel_head: str | None = None  # a description, if one gave the scores
    left_out: int = 0  # training images that a probe had no time or no memory for


class Learner(Protocol):
    """Takes one trial through the stages of its plan."""

    keys_read: set[str]  # the keys of the config that the user's factories have read
    reshaped: bool  # whether one of the user's algorithms has changed the architecture
    has_reference_cycles: bool  # so that only the garbage collector frees its memory

    @property
    def epochs_done(self) -> int: ...

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        """Train and validate the next stage. `microbatch` is the limit after running out of memory."""

    def checkpoint_parts(self) -> dict[Part, Any]:
        """Return what has to be saved of the last epoch, apart from its validation scores."""

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        """Go to the end of so many epochs. Without the `saved` state, the trial can only be scored."""

    def score_test(self) -> tuple[Scores, dict[str, float]]:
        """Return the scores and the metrics of the test split."""

    def notes(self) -> set[str]:
        """Return the warnings for the user that have come up so far."""

    def close(self) -> None:
        """Release what the learner holds."""
