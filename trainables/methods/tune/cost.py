"""How long a tuned trial takes, from its multiply-adds and from timed epochs. It needs no torch."""

import functools
import statistics
from collections.abc import Iterable, Sequence

from thawtune.spaces.config import TunedConfig
from thawtune.spaces.plan import Plan, Stage
from thawtune.spaces.scope import training_views
from thawtune.trainables.cache import cache_budget
from thawtune.trainables.messages.epoch_result import EpochResult
from thawtune.trainables.methods.cost import Images, Timings
from thawtune.trainables.methods.probe.cost import ClassifierCost

_EPOCH_SECONDS = 0.1
_STEP_SECONDS = 0.01
_SECONDS_PER_TRAINED_PARAMETER = 3e-8  # to write it and its optimizer state in each epoch
_RAND_AUGMENT_SECONDS = 5e-4  # for one image
# The timings of this many recent epochs correct an estimate.
_RECENT_EPOCHS = 20


def _deepest(cuts: Iterable[int], frozen: int) -> int:
    return max((layers_before for layers_before in cuts if layers_before <= frozen), default=0)


class TuneCost(ClassifierCost):
    def __init__(self, timings: Timings, plan: Plan, config: TunedConfig) -> None:
        super().__init__(timings, plan)
        self._config = config
        sweep = self._job.sweep
        self._augmentation = sweep.input_spec(config).augmentation
        self._views = training_views(self._augmentation, sweep.transform is not None)
        self._kind_of_work = (self._views > 0, config.unfreeze_layers_max)  # from cached output, and how deep
        key = (self._info.sized_model, config.train_limit)
        if key not in timings.cached_cuts:
            timings.cached_cuts[key] = self._cached_cuts()
        self._cuts = timings.cached_cuts[key]

    def _cached_cuts(self) -> dict[int, int]:
        job = self._job
        info = self._info
        limit = self._config.train_limit
        worth_caching = job.cuts(info, limit) if job.sweep.cache else ()
        cuts = [
            (cut.layers_before, values * self._timings.value_bytes)
            for cut, values in zip(info.cuts, info.cut_values, strict=False)
            if cut in worth_caching
        ]
        rows = cache_budget.stored_rows(job.sweep, job.catalog, limit)
        kept = cache_budget.fitting([size for _, size in cuts], job.cache_budget(info), rows)
        return dict(cuts[len(cuts) - kept :])

    def _cut(self, stage: Stage) -> int:
        """Return the number of layers that the stage skips, because their output is cached."""
        return _deepest(self._cuts, cache_budget.frozen_depth(stage, self._info.layers))

    def _frozen_output(self, with_val: bool) -> set[tuple[Images, bool]]:
        """Return the tables of frozen output that the plan reads."""
        if not self._cut(self._plan.stages[0]):
            return set()
        val = self._val._replace(limit=self._train.limit)  # the limit decides which cuts are cached
        views = {self._train: self._views, val: self._views if with_val else 1}
        return {(images, view == 1) for images, count in views.items() for view in range(count)}

    def cached_bytes(self) -> int:
        if not self._frozen_output(with_val=False):
            return 0
        depths = self._job.frozen_depths  # a grid stores only the cuts that it uses
        used = self._cuts if depths is None else {_deepest(self._cuts, depth) for depth in depths}
        return sum(self._cuts.get(at, 0) for at in used)

    def _learn_cache(self) -> None:
        super()._learn_cache()
        self._timings.frozen_output |= self._frozen_output(with_val=False)
        if self._config.start_solved:
            self._timings.tap_features |= self._cacheable_taps()

    def _learn_speed(self, history: Sequence[EpochResult]) -> None:
        ratios = self._timings.ratios[self._info.sized_model, self._kind_of_work]
        # The first epoch is left out, because it includes the setup.
        for stage, epoch in zip(self._plan.stages[1:], history[1:], strict=False):
            if not (epoch.reused or epoch.recomputed or epoch.checkpoint in ratios):
                ratios[epoch.checkpoint] = epoch.seconds / self._uncorrected(stage, with_val=False)

    def _uncorrected(self, stage: Stage, with_val: bool) -> float:
        """Return the seconds of an epoch by its arithmetic alone."""
        timings = self._timings
        info = self._info
        cut = self._cut(stage)
        seconds = _EPOCH_SECONDS
        if not with_val:
            seconds += self._count(self._val) * timings.pass_seconds(info, cut)
        if stage.training is None:
            return seconds

        layers = info.layers.layers
        trained = dict(stage.training.layers)
        first = next((index for index, layer in enumerate(layers) if layer.name in trained), len(layers))
        forward = timings.pass_seconds(info, cut if self._views else 0)
        backward = 2 * timings.seconds_per_multiply_add(info) * sum(info.multiply_adds[first:])
        per_image = forward + backward + _STEP_SECONDS / stage.training.batch_size
        if self._augmentation.distortion == "rand_augment":
            per_image += _RAND_AUGMENT_SECONDS
        seconds += self._training_count(with_val) * per_image
        parameters = sum(layer.size for layer in layers if layer.name in trained)
        return seconds / self._job.allocation.workers + parameters * _SECONDS_PER_TRAINED_PARAMETER

    @functools.cached_property
    def _correction(self) -> float:
        """The ratio of measured to estimated time, in the timed epochs most like this plan's."""
        sized = self._info.sized_model
        timed = [(key, list(ratios.values())) for key, ratios in self._timings.ratios.items()]
        alike = [ratios for key, ratios in timed if key == (sized, self._kind_of_work)]
        of_size = [ratios for (other, _), ratios in timed if other == sized]
        of_model = [ratios for (other, _), ratios in timed if other.model == sized.model]
        for group in (alike, of_size, of_model):
            if found := [ratio for ratios in group for ratio in ratios]:
                return statistics.median(found[-_RECENT_EPOCHS:])
        return 1.0

    def epoch(self, stage: Stage, with_val: bool = False) -> float:
        return self._correction * self._uncorrected(stage, with_val)

    def setup(self, with_val: bool = False) -> float:
        seconds = super().setup(with_val)
        for images, _ in self._frozen_output(with_val) - self._timings.frozen_output:
            seconds += self._count(images) * self._timings.forward(self._info.sized_model)
        if self._config.start_solved:
            seconds += self._reading_seconds(with_val) + self._classifier_seconds(with_val, has_folds=False)
        return seconds
