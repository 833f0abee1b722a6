"""What the methods' estimates of time have in common. It needs no torch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from thawtune.spaces.backbone import Backbone, SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan, Stage
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.messages.epoch_result import EpochResult
from thawtune.trainables.messages.job import Job
from thawtune.trainables.models.info import ModelInfo

TRIAL_SECONDS = 1.0  # of any trial, beside its arithmetic
COLD_SECONDS = 5.0  # for a worker to load Composer, or a model that is new to it


class Images(NamedTuple):
    """The images of a split, in the form that one backbone takes."""

    backbone: Backbone
    limit: int | None
    split: str


class Timings:
    """What is known of a worker's speed, and of what its node has cached. Finished epochs add to it."""

    def __init__(
        self,
        job: Job,
        compute: Compute,
        decoding: float = 0.0,
        value_bytes: int = 4,
        train_limit: int | None = None,
    ) -> None:
        self.job = job
        self.compute = compute
        self.decoding = decoding  # the seconds for one image file
        self.value_bytes = value_bytes  # of one number of frozen output
        self.train_limit = train_limit  # of a fit's trials
        self.forward_times: dict[SizedModel, float] = {}  # the seconds for one image
        # Measured seconds over estimated seconds: by model and kind of work, and then by checkpoint.
        self.ratios: dict[tuple[SizedModel, tuple[bool, int]], dict[str, float]] = defaultdict(dict)
        self.trials_begun: dict[tuple[str, type[Config]], set[int]] = defaultdict(set)  # by model and type
        # The bytes of one image at each cached cut, by the number of layers before the cut.
        self.cached_cuts: dict[tuple[SizedModel, int | None], dict[int, int]] = {}
        # What the node cache holds:
        self.decoded: set[Images] = set()
        self.frozen_output: set[tuple[Images, bool]] = set()  # with whether the images are flipped
        self.tap_features: set[Images] = set()
        self.teacher_labels = 0  # the number of images

    def count(self, split: str, limit: int | None = None) -> int:
        catalog = self.job.catalog
        return catalog.training_count(limit) if split == "train" else len(catalog.splits.get(split, ()))

    def _work(self, model: SizedModel) -> float:
        return max(1, sum(self.job.models[model].multiply_adds))

    def forward(self, model: SizedModel) -> float:
        """Return the seconds for one image.

        An untimed model is scaled from the largest timed model, preferring one of the same name.
        """
        if model in self.forward_times:
            return self.forward_times[model]
        if not self.forward_times:
            return self._work(model) / self.compute.speed
        timed = max(self.forward_times, key=lambda other: (other.model == model.model, self._work(other)))
        speed = self._work(timed) / self.forward_times[timed]
        return self._work(model) / speed

    def seconds_per_multiply_add(self, info: ModelInfo) -> float:
        return self.forward(info.sized_model) / self._work(info.sized_model)

    def pass_seconds(self, info: ModelInfo, first_layer: int = 0) -> float:
        """Return the seconds to take one image through the layers from `first_layer` on, with decoding."""
        seconds = self.seconds_per_multiply_add(info) * sum(info.multiply_adds[first_layer:])
        if first_layer == 0 and not self.job.catalog.decodes_once(info.image_size):
            seconds += self.decoding
        return seconds

    def test_seconds(self, model: SizedModel) -> float:
        """Return the seconds to score the test split."""
        count = self.count("test")
        if not count:
            return 0.0
        return TRIAL_SECONDS + count * (self.forward(model) + self.decoding)


class Cost(ABC):
    """Estimates how long one plan takes on one worker. `with_val` asks about its refit."""

    def __init__(self, timings: Timings, plan: Plan) -> None:
        self._timings = timings
        self._job = timings.job
        self._compute = timings.compute
        self._plan = plan
        self._info = timings.job.model_info(plan.config)
        backbone = timings.job.sweep.backbone(plan.config)
        self._train = Images(backbone, plan.config.train_limit, "train")
        self._val = Images(backbone, None, "val")
        self._trials_begun = timings.trials_begun[plan.config.model, type(plan.config)]

    @abstractmethod
    def epoch(self, stage: Stage, with_val: bool = False) -> float:
        """Return the seconds that one epoch will take."""

    @abstractmethod
    def _learn_speed(self, history: Sequence[EpochResult]) -> None:
        """Add the speed of a trial's finished epochs to the timings."""

    def _learn_cache(self) -> None:
        """Add what the trial has left in the node cache to the timings."""
        self._timings.decoded |= {self._train, self._val}

    def learn(self, trial: int, history: Sequence[EpochResult]) -> None:
        """Add what the finished epochs of this plan's trial show to the timings."""
        if self._compute.nodes == 1 and not history[0].reused:  # else the next trial may run elsewhere
            self._learn_cache()
        self._trials_begun.add(trial)
        self._learn_speed(history)

    def _count(self, images: Images) -> int:
        return self._timings.count(images.split, images.limit)

    def _training_count(self, with_val: bool) -> int:
        return self._count(self._train) + (self._count(self._val) if with_val else 0)

    def setup(self, with_val: bool = False) -> float:
        """Return the seconds before the first epoch."""
        seconds = TRIAL_SECONDS
        if len(self._trials_begun) < self._compute.workers and not with_val:
            seconds += COLD_SECONDS / 2
        for images in {self._train, self._val} - self._timings.decoded:
            seconds += self._count(images) * self._timings.decoding
        return seconds

    def total(self, with_val: bool = False, epochs: int | None = None) -> float:
        """Return the seconds of the setup and of all epochs, or of the first `epochs`."""
        return self.setup(with_val) + sum(self.epoch(stage, with_val) for stage in self._plan.stages[:epochs])

    def cached_bytes(self) -> int:
        """Return the bytes of frozen output that the plan stores for one image."""
        return 0
