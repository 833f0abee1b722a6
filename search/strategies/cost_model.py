"""How long a plan will take on one worker, from its multiply-adds and from the epochs that were timed."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from thawtune.search.store.records import Trial
from thawtune.spaces.backbone import Backbone, SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.factories import is_factory
from thawtune.spaces.plan import Plan, Stage
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.cache import cache_budget
from thawtune.trainables.cluster.spreading import START_SECONDS, WORTH_SPREADING
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.probe.int8_cost import seconds_in_int8
from thawtune.trainables.methods.probe.solver.limits import (
    MAX_LANDMARKS,
    final_multiply_adds,
    kernel_multiply_adds,
)
from thawtune.trainables.models.info import ModelInfo

# Until something has been timed.
_EPOCH_SECONDS = 0.1
_STEP_SECONDS = 0.01
_TRIAL_SECONDS = 1.0  # beside the arithmetic
_SECONDS_PER_TRAINED_PARAMETER = 3e-8  # to write it and its optimizer state in each epoch
_TIMING_SECONDS = 1.0  # for a probe to time its model
_KERNEL_HEAD_SECONDS = 2.0  # for small steps, the timing and the audit
_DISTORTING_SECONDS = 5e-4  # RandAugment on one image
COLD_SECONDS = 5.0  # for a worker to load Composer, or a model that is new to it
_HELPER_SHARE = 0.8  # of a worker's speed, that each further one adds to a frozen pass


class DecodedImages(NamedTuple):
    """The images of a split in the node cache."""

    backbone: Backbone
    limit: int | None
    split: str


class FrozenTable(NamedTuple):
    """The frozen output of a split in the node cache."""

    backbone: Backbone
    limit: int | None
    split: str
    flipped: bool


def _deepest(cuts: Iterable[int], frozen: int) -> int:
    return max((layers_before for layers_before in cuts if layers_before <= frozen), default=0)


class CostModel:
    def __init__(
        self,
        job: Job,
        compute: Compute,
        decoding: float = 0.0,
        value_bytes: int = 4,
        train_limit: int | None = None,
    ) -> None:
        """`decoding` is the time that one image file takes. `train_limit` is that of a fit's trials."""
        self._job = job
        self._compute = compute
        self._decoding = decoding
        self._value_bytes = value_bytes
        self._train_limit = train_limit
        self.forward_times: dict[SizedModel, float] = {}  # seconds for one image
        # Measured seconds over estimated ones, by model, kind of work and checkpoint.
        self._ratios: dict[tuple[SizedModel, tuple[bool, int]], dict[str, float]] = defaultdict(dict)
        self._tables: set[FrozenTable] = set()
        self._decoded: set[DecodedImages] = set()
        self._tap_tables: set[DecodedImages] = set()  # the images whose taps' features are in the node cache
        self._most_taught = 0  # the images whose teacher's features are in the node cache
        self._warmed: dict[tuple[str, bool], set[int]] = defaultdict(set)  # trials, by model and by probe
        self._cuts = functools.cache(self._cached_cuts)
        self._plans: dict[int, Plan] = {}

    def plan_of(self, trial: Trial) -> Plan:
        if trial.trial not in self._plans:
            self._plans[trial.trial] = self._job.plan(trial.full_config)
        return self._plans[trial.trial]

    def learn(self, trials: Iterable[Trial]) -> None:
        """Take the speeds and the cached data of these trials into account."""
        started = [trial for trial in trials if trial.history]
        for trial in sorted(started, key=lambda trial: trial.role != "probe"):
            plan = self.plan_of(trial)
            config = plan.config
            model = self._job.sized_model(config)
            first = trial.history[0]
            if config.probe and first.images_per_second:
                self.forward_times[model] = 1 / first.images_per_second
            if self._compute.nodes == 1 and not first.reused:  # else the next trial may run elsewhere
                self._tables |= self.tables(plan, False)
                self._decoded |= self._images_needed(config)
                self._tap_tables |= self._cached_taps(config)
                self._most_taught = max(self._most_taught, config.distil or 0)
            self._warmed[config.model, bool(config.probe)].add(trial.trial)
            ratios = self._ratios[model, self._kind_of_work(config)]
            # The first epoch is left out, because it includes the setup.
            for stage, epoch in zip(plan.stages[1:], trial.history[1:], strict=False):
                if not (epoch.reused or epoch.recomputed or epoch.checkpoint in ratios):
                    ratios[epoch.checkpoint] = epoch.seconds / self._estimated(config, stage, False)

    def _work(self, model: SizedModel) -> float:
        return max(1, sum(self._job.models[model].multiply_adds))

    def forward(self, model: SizedModel) -> float:
        """Return the seconds for one image.

        An untimed model is scaled from the largest timed one, of the same name if there is one.
        """
        if model in self.forward_times:
            return self.forward_times[model]
        if not self.forward_times:
            return self._work(model) / self._compute.speed
        timed = max(self.forward_times, key=lambda other: (other.model == model.model, self._work(other)))
        speed = self._work(timed) / self.forward_times[timed]
        return self._work(model) / speed

    def _cached_cuts(self, model: SizedModel, limit: int | None) -> dict[int, int]:
        """Return the bytes of an image at each cut that is cached, by the number of layers before it."""
        job = self._job
        info = job.models[model]
        paying = job.cuts(info, limit) if job.sweep.cache else ()
        values = zip(info.cuts, info.cut_values, strict=False)
        cuts = [(cut.layers_before, count * self._value_bytes) for cut, count in values if cut in paying]
        budget = job.cache_budget(info)
        rows = cache_budget.stored_rows(job.sweep, job.catalog, limit)
        kept = cache_budget.fitting([size for _, size in cuts], budget, rows)
        return dict(cuts[len(cuts) - kept :])

    def cached_bytes(self, config: Config) -> int:
        """Return the cached bytes for one image. A grid stores only the cuts that it uses."""
        cuts = self._cuts(self._job.sized_model(config), config.train_limit)
        depths = self._job.frozen_depths
        used = cuts if depths is None else {_deepest(cuts, depth) for depth in depths}
        return sum(cuts.get(at, 0) for at in used)

    def _cut(self, config: Config, stage: Stage) -> int:
        depth = cache_budget.frozen_depth(stage, self._job.model_info(config).layers)
        return _deepest(self._cuts(self._job.sized_model(config), config.train_limit), depth)

    def _views(self, config: Config) -> int:
        sweep = self._job.sweep
        has_transform = sweep.transform is not None and not config.probe
        return cache_budget.training_views(sweep.input_spec(config).augment, has_transform)

    def tables(self, plan: Plan, with_val: bool) -> set[FrozenTable]:
        """Return the tables of frozen output that the plan reads."""
        config = plan.config
        if config.has_kernel_head or not self._cut(config, plan.stages[0]):
            return set()
        backbone = self._job.sweep.backbone(config)
        train_views = self._views(config)
        views = {"train": train_views, "val": train_views if with_val else 1}
        return {
            FrozenTable(backbone, config.train_limit, split, flipped=view == 1)
            for split, count in views.items()
            for view in range(count)
        }

    def _images_needed(self, config: Config) -> set[DecodedImages]:
        backbone = self._job.sweep.backbone(config)
        return {DecodedImages(backbone, config.train_limit, "train"), DecodedImages(backbone, None, "val")}

    def _cached_taps(self, config: Config) -> set[DecodedImages]:
        """Return the images whose taps' features a trial leaves in the node cache."""
        reads_taps = config.has_kernel_head or config.start_solved
        if not reads_taps or not self._job.sweep.cache or is_factory(config.model):
            return set()
        needed = self._images_needed(config)
        return {images for images in needed if self.images(images.split, images.limit) <= MAX_LANDMARKS}

    def images(self, split: str, limit: int | None) -> int:
        catalog = self._job.catalog
        return catalog.training_count(limit) if split == "train" else len(catalog.splits.get(split, ()))

    def _pass_seconds(self, info: ModelInfo, first_layer: int) -> float:
        """Return the seconds to take one image through the layers from this one on, with its decoding."""
        seconds = self._seconds_per_multiply_add(info) * sum(info.multiply_adds[first_layer:])
        if first_layer == 0 and not self._job.catalog.decodes_once(info.image_size):
            seconds += self._decoding
        return seconds

    def _seconds_per_multiply_add(self, info: ModelInfo) -> float:
        return self.forward(info.sized_model) / self._work(info.sized_model)

    def _solver_seconds(self, info: ModelInfo, images: int, with_val: bool) -> float:
        rows = 120 * (4 * min(images, 5000) + images)  # a sample for each penalty, and then all images
        if with_val:  # the folds that a refit is calibrated on
            rows += 120 * max(2 * images, 8 * min(images, 2000))
        return rows * info.layers.layers[-1].size / self._compute.speed

    def _solved_classifier_seconds(self, config: Config, with_val: bool, has_folds: bool) -> float:
        """Return the seconds to read the frozen model's taps, and to solve its classifier."""
        info = self._job.model_info(config)
        # A refit follows its trial, even where that has yet to run.
        is_as_trial = with_val and self._compute.nodes == 1 and config.train_limit == self._train_limit
        cached = self._cached_taps(config) if is_as_trial else self._tap_tables
        uncached = sum(self.images(part.split, part.limit) for part in self._images_needed(config) - cached)
        images = self.images("train", config.train_limit) + self.images("val", None) * with_val
        reading = uncached * self._pass_seconds(info, 0)
        if with_val and config.has_kernel_head:
            reading = self._with_all_engines_and_workers(info, reading, max(0, uncached - MAX_LANDMARKS))
        return reading + self._solver_seconds(info, images, has_folds)

    def _with_all_engines_and_workers(self, info: ModelInfo, seconds: float, streamed: int) -> float:
        """Return the time of a kernel head's frozen pass in a refit, which no other trial is beside."""
        compute = self._compute
        if compute.device == "cpu" and self._job.sweep.precision == "auto":
            in_pytorch = streamed * self.forward(info.sized_model)
            seconds -= max(0, in_pytorch - seconds_in_int8(info, in_pytorch))
        if compute.spare_threads or self._job.allocation.workers > 1 or seconds < WORTH_SPREADING:
            return seconds
        return min(seconds, START_SECONDS + seconds / (1 + _HELPER_SHARE * (compute.workers - 1)))

    def _kernel_head_seconds(self, config: Config, with_val: bool) -> float:
        images = self.images("train", config.train_limit) + self.images("val", None) * with_val
        solving = (
            kernel_multiply_adds(images + (config.distil or 0)) / self._compute.speed + _KERNEL_HEAD_SECONDS
        )
        seconds = solving + self._solved_classifier_seconds(config, with_val, has_folds=with_val)
        return seconds + self._teaching_seconds(config, images, with_val) if config.is_distilled else seconds

    def solving_seconds(self, config: Config) -> float:
        """Return the part of a kernel head's refit that follows the frozen pass."""
        images = self.images("train", config.train_limit) + self.images("val", None)
        classifier = self._solver_seconds(self._job.model_info(config), images, with_val=True)
        return final_multiply_adds(images) / self._compute.speed + _KERNEL_HEAD_SECONDS + classifier

    def _teaching_seconds(self, config: Config, images: int, with_val: bool) -> float:
        """Return the seconds to solve the teacher's head on so many images, and for both models' teacher_labels."""
        teacher = self._job.teacher
        assert teacher is not None
        unlabelled, crops = self._job.teacher_labels(config)
        train = self.images("train", config.train_limit)
        parts = [train, self.images("val", None), unlabelled, *[train] * crops]
        is_cached = (
            self._job.sweep.cache and self._compute.nodes == 1 and config.train_limit == self._train_limit
        )
        too_large = sum(part for part in parts if part > MAX_LANDMARKS)
        was_taught = with_val or (config.distil or 0) <= self._most_taught
        for_teacher = too_large if is_cached and was_taught else sum(parts)
        for_student = too_large if is_cached and with_val else sum(parts[2:])
        # The teacher has not been timed, and small convolutional networks say little about its speed.
        seconds = for_teacher * (sum(teacher.multiply_adds) / self._compute.speed + self._decoding)
        seconds += for_student * (self.forward(self._job.sized_model(config)) + self._decoding)
        return seconds + kernel_multiply_adds(images) / self._compute.speed + COLD_SECONDS

    def _estimated(self, config: Config, stage: Stage, with_val: bool) -> float:
        """Return the seconds of an epoch, before the correction by epochs that were timed."""
        if config.has_kernel_head:
            return self._kernel_head_seconds(config, with_val)
        info = self._job.model_info(config)
        cut = self._cut(config, stage)
        val_images = self.images("val", None)
        train_images = self.images("train", config.train_limit)
        seconds = _EPOCH_SECONDS
        if with_val:
            train_images += val_images
        else:
            seconds += val_images * self._pass_seconds(info, cut)
        if stage.training is None:
            return seconds
        seconds += train_images * self._pass_seconds(info, cut if self._views(config) else 0)
        if config.probe:
            return seconds + self._solver_seconds(info, train_images, with_val) + _TIMING_SECONDS

        layers = info.layers.layers
        trained = dict(stage.training.layers)
        first = next((index for index, layer in enumerate(layers) if layer.name in trained), len(layers))
        backward = 2 * self._seconds_per_multiply_add(info) * sum(info.multiply_adds[first:])
        per_image = backward + _STEP_SECONDS / stage.training.batch_size
        if self._job.sweep.input_spec(config).augment.startswith("strong"):
            per_image += _DISTORTING_SECONDS
        seconds += train_images * per_image
        parameters = sum(layer.size for layer in layers if layer.name in trained)
        return seconds / self._job.allocation.workers + parameters * _SECONDS_PER_TRAINED_PARAMETER

    def _kind_of_work(self, config: Config) -> tuple[bool, int]:
        """Return whether the config can train on cached output, and how deep it goes."""
        return self._views(config) > 0, config.unfreeze_layers_max

    def _ratio(self, config: Config) -> float:
        """Return the correction from the timed epochs that are most like this config's."""
        sized = self._job.sized_model(config)
        timed = [(key, list(ratios.values())) for key, ratios in self._ratios.items()]
        alike = [ratios for key, ratios in timed if key == (sized, self._kind_of_work(config))]
        of_size = [ratios for (other, _), ratios in timed if other == sized]
        of_model = [ratios for (other, _), ratios in timed if other.model == sized.model]
        for group in (alike, of_size, of_model):
            if found := [ratio for ratios in group for ratio in ratios]:
                return statistics.median(found[-20:])
        return 1.0

    def epoch(self, config: Config, stage: Stage, with_val: bool = False) -> float:
        """Return the seconds that one epoch will take."""
        ratio = 1.0 if config.probe else self._ratio(config)
        return ratio * self._estimated(config, stage, with_val)

    def setup(self, plan: Plan, with_val: bool = False) -> float:
        """Return the seconds before the first epoch: to start, to decode and to cache frozen output."""
        seconds = _TRIAL_SECONDS
        is_cold = len(self._warmed[plan.config.model, bool(plan.config.probe)]) < self._compute.workers
        if is_cold and not with_val:
            seconds += COLD_SECONDS / 2
        for table in self.tables(plan, with_val) - self._tables:
            seconds += self.images(table.split, table.limit) * self.forward(table.backbone.sized_model)
        if plan.config.start_solved and not plan.config.probe:
            seconds += self._solved_classifier_seconds(plan.config, with_val, has_folds=False)
        for needed in self._images_needed(plan.config) - self._decoded:
            seconds += self.images(needed.split, needed.limit) * self._decoding
        return seconds

    def total(self, plan: Plan, with_val: bool = False, epochs: int | None = None) -> float:
        stages = plan.stages[:epochs]
        return self.setup(plan, with_val) + sum(self.epoch(plan.config, stage, with_val) for stage in stages)

    def test(self, model: SizedModel) -> float:
        """Return the seconds to score the test split."""
        count = self.images("test", None)
        if not count:
            return 0.0
        return _TRIAL_SECONDS + count * (self.forward(model) + self._decoding)
