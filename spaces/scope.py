"""The bounds of what a sweep may try, for the parts that have to provide for all of its trials.

The user's own space states them. The space of a fit or a portfolio search has only pinned keys.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

from thawtune.spaces.augmentation import Augment, Augmentation
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import TunedConfig
from thawtune.spaces.fit_space import sizes_for
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.portfolio import tuning_depths
from thawtune.spaces.portfolio_space import searched_space
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Sweep

_KEYS_OF_VIEWS = ("augment", "flips", "colour_jitter")


class Scope(ABC):
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._space = sweep.full_space

    @abstractmethod
    def space(self, models: Iterable[SizedModel]) -> Space:
        """Return a space that holds every trial's config. `models` are those that were examined."""

    @abstractmethod
    def config_count(self) -> float:
        """Return the number of distinct configs, which may be infinite."""

    @abstractmethod
    def largest_size(self) -> int:
        """Return the largest image size that any trial may have."""

    @abstractmethod
    def required_size(self) -> int:
        """Return the image size that a pack must be able to serve, or 0 if any pack will do."""

    @abstractmethod
    def has_probes(self) -> bool:
        """Return whether any trial may be a probe."""

    @abstractmethod
    def first_augment(self) -> Augment:
        """Return the augmentation for which the images are decoded before the first trial."""

    @abstractmethod
    def cached_views(self) -> int:
        """Return how many versions of a training image may have their frozen output cached."""

    @abstractmethod
    def cached_resize_modes(self) -> int:
        """Return in how many resize modes an image may have its frozen output cached."""

    @abstractmethod
    def cached_blocks(self, layers: LayerMap) -> set[str] | None:
        """Return the blocks whose input may be cached, or None for all blocks."""

    def _largest_stated_size(self) -> int:
        return int(max(size or self._sweep.data.image_size for size in self._space.extremes("image_size")))


def training_views(augmentation: Augmentation, has_transform: bool) -> int:
    """Return how many versions of a training image there are, or 0 if their number is unlimited."""
    return 0 if has_transform else augmentation.views


class SweepScope(Scope):
    def space(self, models: Iterable[SizedModel]) -> Space:
        return self._space

    def config_count(self) -> float:
        return self._space.size

    def largest_size(self) -> int:
        return self._largest_stated_size()

    def required_size(self) -> int:
        return self._largest_stated_size()

    def has_probes(self) -> bool:
        return any(self._space.extremes("probe"))

    def first_augment(self) -> Augment:
        return self._sweep.data.augment

    def cached_views(self) -> int:
        sweep = self._sweep
        views = 0
        for values in itertools.product(*map(self._space.extremes, _KEYS_OF_VIEWS)):
            config = TunedConfig(**dict(zip(_KEYS_OF_VIEWS, values, strict=True)))
            augmentation = config.augmentation(sweep.data.augment)
            views = max(views, training_views(augmentation, sweep.transform is not None))
        return max(views, int(self.has_probes()))

    def cached_resize_modes(self) -> int:
        return len(self._space.extremes("fit"))

    def cached_blocks(self, layers: LayerMap) -> set[str] | None:
        return None


class PortfolioScope(SweepScope):
    def space(self, models: Iterable[SizedModel]) -> Space:
        return searched_space(self._sweep, models)

    def config_count(self) -> float:
        return math.inf

    def cached_views(self) -> int:
        return Augmentation.named("flip").views

    def first_augment(self) -> Augment:
        return "none"

    def cached_blocks(self, layers: LayerMap) -> set[str] | None:
        return {layers.blocks[-depth] for depth in tuning_depths(layers)}


class FitScope(PortfolioScope):
    def largest_size(self) -> int:
        return max(size for model in self._sweep.model_names for size in sizes_for(model, self._space))

    def required_size(self) -> int:
        return self._largest_stated_size() if self._space.has("image_size") else 0

    def has_probes(self) -> bool:
        return True

    def cached_resize_modes(self) -> int:
        return 1  # the first probes choose one for all tuned trials


_SCOPES: dict[str, type[Scope]] = {"portfolio": PortfolioScope, "fit": FitScope}


def scope_of(sweep: Sweep) -> Scope:
    return _SCOPES.get(sweep.search.algorithm, SweepScope)(sweep)
