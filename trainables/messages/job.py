"""The messages between the driver and a worker."""

from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config, ProbeConfig, TunedConfig, Value
from thawtune.spaces.layers import Cut
from thawtune.spaces.plan import Plan, compile_plan
from thawtune.spaces.presets import suited_rate
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.cache.cache_budget import cuts_worth_caching, share_of_budget, stored_rows
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.loaders.decoded import DecodedReader
from thawtune.trainables.data.loaders.split import Reader, Split
from thawtune.trainables.data.unlabelled import UNLABELLED
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.epoch_result import EpochResult
from thawtune.trainables.models.earlier_model import EarlierModel
from thawtune.trainables.models.info import ModelInfo, Models
from thawtune.trainables.user_code import ShippedCode

# "restore" recomputes the last checkpoint's weights if they are lost. "score" also scores the test split.
Purpose = Literal["train", "restore", "score"]
# What a trial may also do: score flipped and turned validation images after its last epoch. A kernel probe
# may also look for wrong labels and copies.
Check = Literal["symmetries", "labels"]
# The symmetry check scores at most this many validation images.
SYMMETRY_CHECK_IMAGES = 300


def plan_for(config: Config, sweep: Sweep, info: ModelInfo) -> Plan:
    """Compile a config. If it does not set `lr`, it gets the rate that suits its model and schedule."""
    if isinstance(config, TunedConfig) and "lr" not in config.model_fields_set:
        rate = suited_rate(config, sweep.epochs, info.layers, info.rates)
        config = config.model_copy(update={"lr": rate})
    return compile_plan(config, sweep.epochs, info.layers, sweep.seed)


@dataclass(frozen=True)
class Job:
    """The settings, data and models that all trials of a sweep share."""

    sweep: Sweep
    sweep_id: str
    folder: Folder
    catalog: Catalog
    models: Models
    code: ShippedCode
    allocation: Allocation
    frozen_depths: frozenset[int] | None = None  # how many layers any stage has frozen in front, if known
    teacher: ModelInfo | None = None
    unlabelled: Split | None = None  # images for the teacher to label
    earlier: EarlierModel | None = None

    def info(self, sized: SizedModel) -> ModelInfo:
        """Return one of the trials' models, or the teacher."""
        if self.teacher is not None and sized not in self.models and sized == self.teacher.sized_model:
            return self.teacher
        return self.models[sized]

    def open(self, split: str, threads: int, view: View, limit: int | None, streams: bool) -> Reader:
        """Return a reader of one of the catalog's splits, or of the unlabelled images."""
        if split != UNLABELLED:
            return self.catalog.open(split, threads, view, limit, streams)
        assert self.unlabelled is not None
        view = view._replace(decoding=self.catalog.decoding)
        return DecodedReader(replace(self.unlabelled, view=view).part(limit), threads, streams)

    def teacher_labels(self, config: ProbeConfig) -> tuple[int, int]:
        """Return how many unlabelled images a teacher labels, and how many crops of each training image."""
        wanted = config.distil or 0
        unlabelled = min(wanted, len(self.unlabelled or ()))
        return unlabelled, (wanted - unlabelled) // self.catalog.training_count(config.train_limit)

    def sized_model(self, config: Config) -> SizedModel:
        return self.sweep.backbone(config).sized_model

    def model_info(self, config: Config) -> ModelInfo:
        return self.models[self.sized_model(config)]

    def plan(self, config: Config) -> Plan:
        return plan_for(config, self.sweep, self.model_info(config))

    def cuts(self, info: ModelInfo, train_limit: int | None) -> tuple[Cut, ...]:
        """Return the cuts that are worth caching, for trials with this limit on their training images."""
        rows = stored_rows(self.sweep, self.catalog, train_limit)
        return cuts_worth_caching(info, rows, bool(self.allocation.gpus))

    def cache_budget(self, info: ModelInfo) -> int:
        """Return the bytes of frozen output that one model at one size may store."""
        return share_of_budget(self.sweep, self.models, info.sized_model)


@dataclass(frozen=True)
class Assignment:
    config: dict[str, Value]
    checkpoints: tuple[str, ...] = ()  # one for each epoch that needs no training; its files may be gone
    reused: tuple[EpochResult, ...] = ()  # the last of those epochs, where they have yet to be reported
    microbatch: int | None = None  # a limit, after running out of memory
    purpose: Purpose = "train"
    with_val: bool = False  # a refit, which trains on the validation images too
    inherited: int = 0  # so many of a refit's `checkpoints` are the winner's, and must not be written
    threads: int | None = None  # in place of the allocation's, for a task that has the machine to itself
    checks: frozenset[Check] = frozenset()
    owner: str = ""  # the prefix of the names of new checkpoints
    recorded: tuple[EpochResult, ...] = ()  # for each of `checkpoints`, what computing it again has to give
    writes_behind: bool = False  # an epoch is reported while its files are still being written
    added: Split | None = None  # in place of the catalog's, for a refit for which more have been checked
    until: float | None = None  # since 1970. A kernel head's refit then makes do with the images so far.


class Report(EpochResult, frozen=True):
    """The outcome of one step of an assignment."""

    files: dict[str, int]  # the size of each file written
    pending: tuple[str, ...] = ()  # the files that are still being written
    # For each checkpoint that came out otherwise when it was computed again: its new name and its metrics.
    replaced: dict[str, tuple[str, dict[str, float]]] = Field(default_factory=dict)
    left_out: int = 0  # training images that a probe has not learnt from
    numerics: str = ""
    keys_read: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    unreadable: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    # memory: an allocation failed. killed: the whole worker was ended for lack of memory.
    kind: Literal["diverged", "memory", "killed", "storage", "error", "lost", "timeout", "overdue"]
    message: str
    traceback: str = ""
