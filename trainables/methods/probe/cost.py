"""How long a probe takes. It needs no torch."""

from collections.abc import Sequence

from thawtune.spaces.config import ProbeConfig
from thawtune.spaces.factories import is_factory
from thawtune.spaces.plan import Plan, Stage
from thawtune.trainables.cluster.spreading import START_SECONDS, WORTH_SPREADING
from thawtune.trainables.messages.epoch_result import EpochResult
from thawtune.trainables.methods.cost import COLD_SECONDS, Cost, Images, Timings
from thawtune.trainables.methods.probe.int8_cost import seconds_in_int8
from thawtune.trainables.methods.probe.solver.limits import (
    MAX_LANDMARKS,
    final_multiply_adds,
    kernel_multiply_adds,
)

_TIMING_SECONDS = 1.0  # for a probe to time its model
_KERNEL_HEAD_SECONDS = 2.0  # for small steps, the timing and the audit
_HELPER_SHARE = 0.8  # each further worker adds this share of a worker's speed to a frozen pass


class ClassifierCost(Cost):
    """The cost of a trial that may solve its classifier on the frozen model's features."""

    def _cacheable_taps(self) -> set[Images]:
        """Return the images whose taps' features stay in the node cache once they have been read."""
        if not self._job.sweep.cache or is_factory(self._info.name):
            return set()
        return {images for images in (self._train, self._val) if self._count(images) <= MAX_LANDMARKS}

    def _uncached_count(self, with_val: bool) -> int:
        """Return the number of images whose taps have to be read."""
        timings = self._timings
        # A refit runs after its trial, even if that trial has yet to start.
        follows_trial = with_val and self._compute.nodes == 1 and self._train.limit == timings.train_limit
        cached = self._cacheable_taps() if follows_trial else timings.tap_features
        return sum(map(self._count, {self._train, self._val} - cached))

    def _reading_seconds(self, with_val: bool) -> float:
        return self._uncached_count(with_val) * self._timings.pass_seconds(self._info)

    def _classifier_seconds(self, with_val: bool, has_folds: bool) -> float:
        images = self._training_count(with_val)
        rows = 120 * (4 * min(images, 5000) + images)  # a sample for each penalty, and then all images
        if has_folds:  # on which a refit is calibrated
            rows += 120 * max(2 * images, 8 * min(images, 2000))
        return rows * self._info.layers.layers[-1].size / self._compute.speed


class LinearProbeCost(ClassifierCost):
    def __init__(self, timings: Timings, plan: Plan, config: ProbeConfig) -> None:
        super().__init__(timings, plan)
        self._config = config

    def _learn_cache(self) -> None:
        super()._learn_cache()
        self._timings.tap_features |= self._cacheable_taps()

    def _learn_speed(self, history: Sequence[EpochResult]) -> None:
        if speed := history[0].images_per_second:
            self._timings.forward_times[self._info.sized_model] = 1 / speed

    def epoch(self, stage: Stage, with_val: bool = False) -> float:
        solving = self._classifier_seconds(with_val, has_folds=with_val)
        return self._reading_seconds(with_val) + solving + _TIMING_SECONDS


class KernelProbeCost(LinearProbeCost):
    def _learn_cache(self) -> None:
        super()._learn_cache()
        self._timings.teacher_labels = max(self._timings.teacher_labels, self._config.distil or 0)

    def epoch(self, stage: Stage, with_val: bool = False) -> float:
        images = self._training_count(with_val) + (self._config.distil or 0)
        seconds = kernel_multiply_adds(images) / self._compute.speed + _KERNEL_HEAD_SECONDS
        seconds += self._refit_reading_seconds() if with_val else self._reading_seconds(with_val)
        seconds += self._classifier_seconds(with_val, has_folds=with_val)
        if self._config.is_distilled:
            seconds += self._distillation_seconds(with_val)
        return seconds

    def seconds_after_reading(self) -> float:
        """Return the part of a refit that follows the frozen pass."""
        solving = final_multiply_adds(self._training_count(with_val=True)) / self._compute.speed
        return solving + _KERNEL_HEAD_SECONDS + self._classifier_seconds(with_val=True, has_folds=True)

    def _refit_reading_seconds(self) -> float:
        """Return the time of a refit's frozen pass, which may use int8 and all the workers."""
        compute = self._compute
        seconds = self._reading_seconds(with_val=True)
        if compute.device == "cpu" and self._job.sweep.precision == "auto":
            streamed = max(0, self._uncached_count(with_val=True) - MAX_LANDMARKS)
            in_pytorch = streamed * self._timings.forward(self._info.sized_model)
            seconds -= max(0, in_pytorch - seconds_in_int8(self._info, in_pytorch))
        if compute.spare_threads or self._job.allocation.workers > 1 or seconds < WORTH_SPREADING:
            return seconds
        return min(seconds, START_SECONDS + seconds / (1 + _HELPER_SHARE * (compute.workers - 1)))

    def _distillation_seconds(self, with_val: bool) -> float:
        """Return the seconds to solve the teacher's kernel head, and for both models to read its images."""
        timings = self._timings
        compute = self._compute
        teacher = self._job.teacher
        assert teacher is not None
        unlabelled, crops = self._job.teacher_labels(self._config)
        train = self._count(self._train)
        labelled_parts = [train, self._count(self._val)]
        added_parts = [unlabelled, *[train] * crops]
        parts = labelled_parts + added_parts
        is_cached = self._job.sweep.cache and compute.nodes == 1 and self._train.limit == timings.train_limit
        never_cached = sum(part for part in parts if part > MAX_LANDMARKS)
        was_labelled = with_val or (self._config.distil or 0) <= timings.teacher_labels
        for_teacher = never_cached if is_cached and was_labelled else sum(parts)
        for_student = never_cached if is_cached and with_val else sum(added_parts)
        # The teacher has not been timed, and small convolutional networks say little about its speed.
        seconds = for_teacher * (sum(teacher.multiply_adds) / compute.speed + timings.decoding)
        seconds += for_student * (timings.forward(self._info.sized_model) + timings.decoding)
        solving = kernel_multiply_adds(self._training_count(with_val)) / compute.speed
        return seconds + solving + COLD_SECONDS
