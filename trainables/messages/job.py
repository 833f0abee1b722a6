"""What passes between the driver and a worker."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from thawtune.spaces.config import Config, Value
from thawtune.spaces.layers import Cut
from thawtune.spaces.plan import Plan, compile_plan
from thawtune.spaces.presets import suited_rate
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.cache.cache_budget import paying_cuts, stored_rows
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.epoch_result import EpochResult
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.user_code import ShippedCode

# To restore is to make sure of the last checkpoint's weights. To score adds the test split.
Purpose = Literal["train", "restore", "score"]
FLIP_CHECK_IMAGES = 300  # at most, of the validation images


def plan_for(config: Config, sweep: Sweep, info: ModelInfo) -> Plan:
    """A config that does not set `lr` gets the rate that suits its backbone and its schedule."""
    if "lr" not in config.model_fields_set and not config.probe:
        rate = suited_rate(config, sweep.epochs, info.layers, info.rates)
        config = config.model_copy(update={"lr": rate})
    return compile_plan(config, sweep.epochs, info.layers)


@dataclass(frozen=True)
class Job:
    """All that the trials of a sweep have in common."""

    sweep: Sweep
    sweep_id: str
    folder: Folder
    catalog: Catalog
    models: dict[str, ModelInfo]  # by `Config.backbone`
    code: ShippedCode
    allocation: Allocation
    frozen_depths: frozenset[int] | None = None  # how many layers any stage has frozen in front, if known

    def plan(self, config: Config) -> Plan:
        return plan_for(config, self.sweep, self.models[config.backbone])

    def cuts(self, backbone: str, limit: int | None) -> tuple[Cut, ...]:
        """Those that are worth caching, for trials with this limit on their training images."""
        size = self.sweep.data.image_size if backbone in self.sweep.model_names else backbone.split("@")[-1]
        rows = stored_rows(self.sweep, self.catalog, limit)
        return paying_cuts(self.models[backbone], rows, int(size), bool(self.allocation.gpus))


@dataclass(frozen=True)
class Assignment:
    config: dict[str, Value]
    checkpoints: tuple[str, ...] = ()  # one for each epoch that needs no training; its files may be gone
    reused: tuple[EpochResult, ...] = ()  # the last of those epochs, where they have yet to be reported
    microbatch: int | None = None  # a limit, after running out of memory
    purpose: Purpose = "train"
    with_val: bool = False  # a refit, which trains on the validation images too
    threads: int | None = None  # in place of the allocation's, for a task that has the machine to itself
    mirrors: bool = False  # a probe also scores the mirrored validation images
    owner: str = ""  # with which the names of new checkpoints begin
    recorded: tuple[EpochResult, ...] = ()  # for each of `checkpoints`, what computing it again has to give
    writes_behind: bool = False  # an epoch is reported before its files are whole


class Report(EpochResult, frozen=True):
    """The outcome of one step of an assignment."""

    files: dict[str, int]  # the size of each file written
    pending: tuple[str, ...] = ()  # the files that are still being written
    # For each checkpoint that came out otherwise when it was computed again: its new name and its metrics.
    replaced: dict[str, tuple[str, dict[str, float]]] = Field(default_factory=dict)
    numerics: str = ""
    keys_read: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    unreadable: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    # memory: an allocation failed. killed: the whole worker was ended for want of memory.
    kind: Literal["diverged", "memory", "killed", "storage", "error", "lost", "timeout", "overdue"]
    message: str
    traceback: str = ""
