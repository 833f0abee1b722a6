"""What a run folder records about a sweep, its trials and their epochs."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from thawtune.spaces.backbone import Backbone
from thawtune.spaces.config import Config, Value
from thawtune.spaces.data_version import DATA_VERSION, DataVersion, DecodeSpec, Levels
from thawtune.spaces.sweep import StrategyName, strategy_name
from thawtune.trainables.io.formats import VERSIONS
from thawtune.trainables.messages.epoch_result import EpochResult
from thawtune.trainables.models.earlier_model import EarlierModel
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.problems.registry import StoredProblem

Status = Literal["running", "completed", "pruned", "diverged", "failed", "interrupted", "paused"]
Role = Literal["probe", "recipe", "searched"]  # only a fit has probes in that role
Decision = Literal["cool down", "unfreeze", "grow the batch", "add a head"]
Activity = Literal["searching", "scoring"]
ENDED_EARLY = "early: tuning gains nothing, and no larger model or size is worth the time left"


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)
    format: int = VERSIONS["record"]


class Goal(BaseModel, frozen=True):
    metric: str
    maximise: bool

    @property
    def mode(self) -> str:
        return "max" if self.maximise else "min"

    @property
    def test_metric(self) -> str:
        return self.metric.replace("val_", "test_", 1)

    def merit(self, value: float) -> float:
        """Return the value with a sign such that higher is better."""
        return value if self.maximise else -value


class Epoch(EpochResult, frozen=True):
    key: str  # a hash of all that decides it
    finished_at: float  # since 1970


class Branch(BaseModel, frozen=True):
    """Where a trial parts from the trial whose first epochs it shares."""

    trunk: int  # that trial's number
    epoch: int  # the first epoch that differs
    decision: Decision


class Trial(Record):
    """The record of one trial.

    `trial` is its number, and `config` has the keys that have an effect. `status` and `reason` say how it
    ended. `role` is searched, recipe or probe, and `recipe` is a recipe's name. `test` has its test metrics,
    if it was scored on a test split. A trial that continues another has a `branch`, with the number of that
    `trunk`, the `epoch` at which the two part, and the `decision` that is taken there.
    """

    trial: int
    goal: Goal
    config: dict[str, Value]  # the keys that have an effect
    tuned: tuple[str, ...]  # those of them that were searched
    drawn: dict[str, Value]  # every key's value, as factories see it
    recipe: str | None = None
    status: Status = "running"
    reason: str = ""
    traceback: str = ""
    history: tuple[Epoch, ...] = ()
    microbatch: int | None = None  # set after running out of memory
    test: dict[str, float] = {}  # of the best epoch
    finished_at: str | None = None
    role: Role = "searched"
    place: int | None = None  # 0 for a winner that was chosen on evidence, 1 for a fit's runner-up
    is_trunk: bool = False  # it is paused at rungs and promoted, and other trials may branch from it
    branch: Branch | None = None

    @property
    def name(self) -> str:
        kind = "probe" if self.role == "probe" else self.recipe
        return f"trial {self.trial}" if kind is None else f"trial {self.trial} ({kind})"

    @property
    def full_config(self) -> Config:
        return Config.from_flat(self.drawn)

    @property
    def tuned_config(self) -> dict[str, Value]:
        return {key: self.config[key] for key in self.tuned}

    @property
    def values(self) -> list[float]:
        return [epoch.metrics[self.goal.metric] for epoch in self.history]

    @property
    def epochs(self) -> int:
        """The number of finished epochs."""
        return len(self.history)

    @property
    def best_epoch(self) -> int | None:
        """The epoch with the best score, counted from 0. Among equals it is the earliest.

        In the portfolio search it is the one with the lowest loss among equals, and a branch's is its own.
        """
        merits = [self.goal.merit(value) for value in self.values]
        if not merits:
            return None
        first = self.branch.epoch if self.branch and self.epochs > self.branch.epoch else 0
        highest = max(merits[first:])
        equals = [epoch for epoch in range(first, self.epochs) if merits[epoch] == highest]
        if self.is_trunk or self.branch is not None:
            return min(equals, key=lambda epoch: self.history[epoch].metrics["val_loss"])
        return equals[0]

    @property
    def best(self) -> Epoch:
        return self.history[self.best_epoch or 0]

    @property
    def best_value(self) -> float | None:
        """The score of the best epoch, or None before the first epoch has ended."""
        return self.best.metrics[self.goal.metric] if self.history else None

    @property
    def last_value(self) -> float | None:
        """The score of the latest epoch, or None before the first epoch has ended."""
        return self.values[-1] if self.history else None

    @property
    def train_loss(self) -> float | None:
        return self.history[-1].train_loss if self.history else None

    @property
    def seconds(self) -> float:
        """The time spent on the epochs that this trial trained itself."""
        return sum(epoch.seconds for epoch in self.history if not epoch.reused)

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "interrupted", "paused")

    @property
    def is_cut_short(self) -> bool:
        """Whether a resume of the sweep continues this trial. A paused trial waits for a phase instead."""
        return self.status in ("running", "interrupted")

    @property
    def is_for_comparison(self) -> bool:
        """Whether it is the kernel probe among the recipes, which wins only if no other trial has a score."""
        return self.role == "recipe" and bool(self.drawn.get("probe"))

    @property
    def is_unfinished_trunk(self) -> bool:
        """Whether its best epoch is only one of many on the way. Then it needs a clear lead to win."""
        return self.is_trunk and self.status != "completed"

    def __repr__(self) -> str:
        score = "" if self.best_value is None else f", {self.goal.metric} {self.best_value:.4f}"
        return f"<{self.name}: {self.status}{score}, {self.epochs} epochs, {self.tuned_config}>"

    @property
    def cause(self) -> str:
        return f"{self.name.capitalize()} {self.status}: {self.reason}\n{self.traceback}".rstrip()

    def result(self, epochs: int) -> dict[str, Any]:
        """Return what Tune is told after so many epochs. A reused epoch counts with its first duration."""
        seconds = sum(epoch.seconds for epoch in self.history[:epochs])
        return self.history[epochs - 1].result(epochs) | {"time_total_s": seconds}

    def changed(self, **fields: Any) -> "Trial":
        return self.model_copy(update=fields)


class Refit(Record):
    """The winner's plan, trained on the training and the validation images. It has no validation score.

    It starts afresh, or continues the winner after `inherited` epochs. `epochs` counts only its own.
    """

    trial: int  # the winner
    source: str  # the checkpoint of that trial's best epoch, when it was chosen
    epochs: int
    inherited: int = 0
    train_limit: int | None
    images: int
    ddp_scale: int = 1  # the factor by which its ranks and its batch exceed those of the trial
    microbatch: int | None = None
    checkpoints: tuple[str, ...] = ()  # one for each finished epoch
    seconds: float = 0.0
    precision: str = ""
    kernel_head: str | None = None
    test: dict[str, float] = {}

    @property
    def is_done(self) -> bool:
        return len(self.checkpoints) == self.epochs

    @property
    def checkpoint(self) -> str:
        return self.checkpoints[-1]

    def config(self, winner: Config) -> Config:
        """Return what it trains, on one trial's ranks. If it continues, it cools down in its second half."""
        config = winner.changed(train_limit=self.train_limit)
        if not self.inherited:
            return config
        length = self.inherited + self.epochs
        return config.changed(train_epochs=length, cooldown_epochs=math.ceil(self.epochs / 2))

    def is_of(self, trial: Trial) -> bool:
        return (self.trial, self.source) == (trial.trial, trial.best.checkpoint)


class SweepRecord(Record):
    id: str
    version: str  # of thawtune
    created_at: str
    location: str  # where the run folder was made, to find data that has moved with it
    sweep: dict[str, Any]
    code_folder: str | None
    goal: Goal
    problem: StoredProblem
    images: dict[str, int]
    data_fingerprint: str
    models: list[ModelInfo]
    teacher: ModelInfo | None = None
    earlier: EarlierModel | None = None  # that of `start_from`
    warnings: list[str]
    split_notes: list[str] = []  # those of the warnings that say how the split was made
    levels: Levels | None = None
    image_hashes: dict[str, str] = {}  # by split, of its images alone
    pages: tuple[int, ...] | None = None
    rules: DataVersion = DATA_VERSION  # by which its data is listed and split
    decoding_rules: DataVersion = DATA_VERSION  # those of a .beton pack may be older
    tune_parts: dict[str, str] = {}  # the classes of the user's scheduler and searcher, if any

    @property
    def classes(self) -> list[str]:
        return self.problem.classes

    @property
    def decoding(self) -> DecodeSpec:
        return DecodeSpec(self.levels, self.pages, self.decoding_rules)

    @property
    def strategy(self) -> StrategyName:
        return strategy_name(self.algorithm)

    @property
    def distinct_models(self) -> list[str]:
        return list(dict.fromkeys(info.name for info in self.models))

    @property
    def model_names(self) -> str:
        return " or ".join(self.distinct_models)

    @property
    def algorithm(self) -> str:
        return str(self.sweep["search"]["algorithm"])

    def backbone(self, config: Config) -> Backbone:
        data = self.sweep["data"]
        return Backbone.of(config, data["image_size"], data["fit"])

    def model_info(self, config: Config) -> ModelInfo:
        wanted = self.backbone(config).sized_model
        return next(info for info in self.models if info.sized_model == wanted)


class Pace(Record):
    """A driver's clock. It is written with the summary, and nothing but the page depends on it."""

    at: float  # since 1970
    seconds: float  # that its drivers had run, over all resumes
    left: float | None  # seconds, by the budget or else by the trials so far
    trials: int | None  # in all, unless the time decides that
    phase: Activity


class Summary(Record):
    """A view of the trial records in one file, so that reading a sweep takes one request."""

    state: Literal["running", "finished", "stopped"]
    message: str = ""
    trials: list[Trial]


def seconds_spent(pace: Pace | None, trials: Iterable[Trial]) -> float:
    """Return how long the sweep has run. Without a `pace`, it is the time in which epochs were trained."""
    if pace is not None:
        return pace.seconds
    epochs = (epoch for trial in trials for epoch in trial.history if not epoch.reused)
    total = 0.0
    reached = 0.0
    for start, end in sorted((epoch.finished_at - epoch.seconds, epoch.finished_at) for epoch in epochs):
        total = total + max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def why_no_result(trials: Sequence[Trial]) -> str:
    ended = [trial for trial in trials if trial.status in ("failed", "diverged")]
    if not ended:
        return "No trial has finished an epoch yet."
    counts = " and ".join(f"{n} {status}" for status, n in Counter(trial.status for trial in ended).items())
    advice = "\nTry a lower lr, or warmup_epochs." if ended[-1].status == "diverged" else ""
    return f"No trial succeeded: {counts}. {ended[-1].cause}{advice}"
