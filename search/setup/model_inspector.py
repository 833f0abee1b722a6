"""Examines each model of a sweep at each of its image sizes and depths."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_factory
from thawtune.spaces.portfolio import family_of, portfolio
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
    _truncated: "dict[tuple[str, float], tuple[ModelInfo, nn.Module]]" = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {info.name for info in self.models.values()}

    def _is_earlier_model(self, model: str) -> bool:
        return self.earlier is not None and model == self.earlier.card.model

    def truncated_forms(
        self, info: ModelInfo, network: "nn.Module"
    ) -> "Iterator[tuple[ModelInfo, nn.Module]]":
        """Yield a whole model at the pinned depths, or else at the portfolio's, if it can be truncated."""
        from thawtune.trainables.models import initial_weights

        pins = self.sweep.full_space
        if pins.has("kept_depth"):
            for kept_depth in sorted(set(pins.extremes("kept_depth")) - {1}):
                yield self.examine(info.name, info.image_size, kept_depth)
            return
        keeps_its_layers = self.sweep.layers is not None or self._is_earlier_model(info.name)
        if keeps_its_layers or pins.has("probe") or not initial_weights.can_be_truncated(info, network):
            return
        for kept_depth in sorted({recipe.kept_depth for recipe in portfolio()[family_of(info.layers)]} - {1}):
            with contextlib.suppress(InputError):  # a variant of its family that is built otherwise
                yield self.examine(info.name, info.image_size, kept_depth)

    def examine(self, model: str, size: int | None, kept_depth: float = 1.0) -> "tuple[ModelInfo, nn.Module]":
        from thawtune.trainables.models import initial_weights

        if kept_depth == 1:
            return self._examine_whole(model, size)
        if self._is_earlier_model(model):
            raise InputError(
                f"space.kept_depth: truncating {model} would discard what the export of start_from has "
                "learnt. Leave this key out; the model keeps the depth that it has there."
            )
        classes = len(self.catalog.classes)
        if (known := self._truncated.get((model, kept_depth))) is not None:
            side = size or self.sweep.data.image_size
            if resized := initial_weights.at_size(self.sweep, *known, side, classes):
                return resized
        whole = self._examine_whole(model, size)
        self._truncated[model, kept_depth] = initial_weights.at_depth(self.sweep, *whole, kept_depth, classes)
        return self._truncated[model, kept_depth]

    def _examine_whole(self, model: str, size: int | None) -> "tuple[ModelInfo, nn.Module]":
        from thawtune.trainables.models import initial_weights

        sweep = self.sweep
        classes = len(self.catalog.classes)
        amend = None
        truncated_to = None
        if (earlier := self.earlier) is not None and self._is_earlier_model(model):
            truncated_to = earlier.truncated_to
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
            sweep, config, self.factories.get(model), classes, amend, truncated_to
        )
        # FFCV resizes in its own way, and a pack's pictures are cut already.
        if self.catalog.reader == "beton":
            info = info.model_copy(update={"resize": CENTRE_SQUARE})
        if model not in self.names:
            self._note_assumed_normalisation(model, network)
        self._last = self._with_given_normalisation(info), network
        return self._last

    def _note_assumed_normalisation(self, model: str, network: "nn.Module") -> None:
        from thawtune.trainables.models.input_format import hides_its_input

        data = self.sweep.data
        if (data.mean and data.std) or self._is_earlier_model(model) or not hides_its_input(network):
            return
        why = (
            "does not say how its input is normalised"
            if is_factory(model)
            else "has no preprocessor_config.json"
        )
        self.model_notes.append(
            f"{model} {why}, so its images get ImageNet's mean and deviation. "
            "data.mean and data.std set others."
        )

    def _with_given_normalisation(self, info: ModelInfo) -> ModelInfo:
        """The user's mean and deviation go before an earlier export's, and those before the library's."""
        changes = {}
        if self.earlier is not None and self._is_earlier_model(info.name):
            changes = {"mean": self.earlier.card.mean, "std": self.earlier.card.std}
        for key in ("mean", "std"):
            if (given := getattr(self.sweep.data, key)) is not None:
                changes[key] = given[::-1] if info.bgr else given
        return info.model_copy(update=changes)

    def network_of(self, info: ModelInfo) -> "nn.Module":
        """Build a model that was examined before, with the same starting weights."""
        found, network = self.examine(info.name, info.image_size, info.kept_depth)
        if found.digest != info.digest:
            raise InputError(
                f"model: the published weights of {info.name} are no longer those that this fit began with. "
                "Start a new fit."
            )
        return network

    def add(self, info: ModelInfo, network: "nn.Module") -> None:
        self.models[info.sized_model] = info
        self.networks[info.sized_model] = network

    def add_timed(self, info: ModelInfo, network: "nn.Module") -> None:
        self.add(info.model_copy(update={"latency": _cpu_latency(info, network)}), network)

    def add_all(self) -> None:
        """Add every model of the sweep, at every size and depth of its space."""
        space = self.sweep.full_space
        forms = list(itertools.product(space.extremes("image_size"), space.extremes("kept_depth")))
        for model in self.sweep.model_names:
            for size, kept_depth in forms:
                self.add_timed(*self.examine(model, size, kept_depth))
