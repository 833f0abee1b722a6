"""What is known of a finished epoch, and its flat form for Ray Tune."""

from typing import Any

from pydantic import BaseModel

from thawtune.trainables.audit.findings import Findings

_IN_A_RESULT = ("train_loss", "lr", "trainable_layers", "batch_size", "images_per_second")


class EpochResult(BaseModel, frozen=True):
    checkpoint: str
    metrics: dict[str, float]
    train_loss: float | None
    lr: float
    trainable_layers: int
    batch_size: int
    head: bool
    images_per_second: float | None
    seconds: float  # that it took whichever trial trained it
    precision: str
    reshaped: bool  # a user's algorithm changed the architecture
    reused: bool = False
    recomputed: int = 0  # earlier epochs that were trained again for it, their checkpoints being gone
    findings: Findings | None = None
    kernel_head: str | None = None  # a description, if one gives the model's answers
    microbatch: int | None = None  # the limit that it was trained under
    rescored: dict[str, float] | None = (
        None  # the metrics of its weights, where they were lost and came out otherwise
    )

    @property
    def scalars(self) -> dict[str, Any]:
        return self.metrics | {name: getattr(self, name) for name in _IN_A_RESULT}

    def result(self, epochs: int) -> dict[str, Any]:
        """Return the flat result for a trial that has now finished so many epochs."""
        times = {"training_iteration": epochs, "time_this_iter_s": self.seconds}
        return self.scalars | times | {"reused": self.reused}
