"""Examines each model of a sweep at each of its image sizes."""

import contextlib
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.errors import InputError
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.models.info import ModelInfo, Models
from thawtune.trainables.user_code import Factories

if TYPE_CHECKING:
    from torch import nn

    from thawtune.search.setup.earlier_export import EarlierExport


def _cpu_latency(info: ModelInfo, network: "nn.Module") -> float | None:
    """Only the page shows it. So no GPU is started for it, and a user's model may refuse a single image."""
    from thawtune.trainables.models.forward_trace import example_images
    from thawtune.trainables.models.latency import forward_seconds

    with contextlib.suppress(Exception):
        return forward_seconds(network, example_images(1, info.image_size), None)
    return None


@dataclass
class ModelInspector:
    sweep: Sweep
    catalog: Catalog
    factories: Factories
    models: Models = field(default_factory=dict)
    networks: "dict[SizedModel, nn.Module]" = field(default_factory=dict)  # of those just examined
    largest_size: int | None = None  # of a .beton pack's images
    earlier: "EarlierExport | None" = None
    notes: list[str] = field(default_factory=list)  # on what was left out
    model_notes: list[str] = field(default_factory=list)
    _last: "tuple[ModelInfo, nn.Module] | None" = None

    @property
    def names(self) -> set[str]:
        return {info.name for info in self.models.values()}

    def examine(self, model: str, size: int | None) -> "tuple[ModelInfo, nn.Module]":
        from thawtune.trainables.models import initial_weights

        sweep = self.sweep
        classes = len(self.catalog.classes)
        amend = None
        if (earlier := self.earlier) is not None and model == earlier.card.model:
            if not earlier.is_from_pretrained:
                sweep = sweep.model_copy(update={"weights": "none"})
            amend = functools.partial(
                earlier.put_into, problem=self.catalog.problem, size=size or sweep.data.image_size
            )
        if self._last is not None and self._last[0].name == model:
            first, network = self._last
            if resized := initial_weights.at_size(
                sweep, first, network, size or sweep.data.image_size, classes
            ):
                return resized
        typical = sweep.full_space.typical(sweep.epochs)
        config = typical.changed(model=model, image_size=size)
        info, network = initial_weights.inspect_model(
            sweep, config, self.factories.get(model), classes, amend
        )
        # FFCV resizes in its own way, and a pack's pictures are cut already.
        if self.catalog.reader == "beton":
            info = info.model_copy(update={"resize": CENTRE_SQUARE})
        if getattr(network, "pretrained_cfg", None) == {} and model not in self.names:
            self.model_notes.append(
                f"{model} has no preprocessor_config.json, so its images get ImageNet's mean and deviation."
            )
        self._last = info, network
        return self._last

    def network_of(self, info: ModelInfo) -> "nn.Module":
        """Build a model that was examined before, with the same starting weights."""
        found, network = self.examine(info.name, info.image_size)
        if found.digest != info.digest:
            raise InputError(
                f"model: the published weights of {info.name} are no longer those that this fit began with. "
                "Start a new fit."
            )
        return network

    def add(self, info: ModelInfo, network: "nn.Module") -> None:
        self.models[info.sized_model] = info
        self.networks[info.sized_model] = network

    def add_all(self) -> None:
        """Add every model of the sweep, at every size of its space."""
        for model in self.sweep.model_names:
            for size in self.sweep.full_space.extremes("image_size"):
                info, network = self.examine(model, size)
                self.add(info.model_copy(update={"latency": _cpu_latency(info, network)}), network)
