"""What passes between the driver and a worker."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from thawtune.spaces.config import Config, Value
from thawtune.spaces.plan import Plan, compile_plan
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.user_code import ShippedCode


@dataclass(frozen=True)
class Job:
    """All that the trials of a sweep have in common."""

    sweep: Sweep
    sweep_id: str
    folder: Folder
    catalog: Catalog
    models: dict[str, ModelInfo]
    code: ShippedCode
    allocation: Allocation
    frozen_depths: frozenset[int] | None = None  # how many layers any stage has frozen in front, if known

    def plan(self, config: Config) -> Plan:
        return compile_plan(config, self.sweep.epochs, self.models[config.model].layers)


class Assignment(BaseModel, frozen=True):
    config: dict[str, Value]
    checkpoints: tuple[str, ...] = ()  # one for each finished epoch; its files may be gone
    microbatch: int | None = None  # a limit, after running out of memory
    finish: bool = False  # make sure of the last checkpoint's weights and score the test split; do not train


class Report(BaseModel, frozen=True):
    """The outcome of one step of an assignment."""

    checkpoint: str
    files: dict[str, int]  # the size of each file written
    metrics: dict[str, float]
    train_loss: float | None = None
    images_per_second: float | None = None
    seconds: float = 0
    recomputed: int = 0
    numerics: str = ""
    precision: str = "fp32"
    reshaped: bool = False  # a user's algorithm changed the architecture
    keys_read: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    unreadable: dict[str, str] = {}


class Failure(BaseModel, frozen=True):
    kind: Literal["diverged", "memory", "storage", "error", "lost"]
    message: str
    traceback: str = ""
