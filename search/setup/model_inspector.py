"""Examines each model of a sweep at each of its image sizes. For a fit, it chooses which are worth it."""

import contextlib
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from thawtune.search.strategies.fit.sizes import sample_size
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.errors import InputError, SizeError, ThawtuneError
from thawtune.spaces.fit_space import CANDIDATES, sizes_for
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.spaces.sweep import RUNTIME_NAMES, Sweep
from thawtune.spaces.units import latency_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.gpu_process import Run, gpu_process
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.models.info import ModelInfo, Models
from thawtune.trainables.user_code import Factories

if TYPE_CHECKING:
    from torch import nn

    from thawtune.search.setup.earlier_export import EarlierExport

_FIRST_PROBE_SHARE = 0.35  # of the budget, on two workers
_SMALLER = (0.75, 0.5)  # of a model's first size, should that be too slow to ship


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
    is_limited: bool = False  # a limit has ruled out a model or a size
    notes: list[str] = field(default_factory=list)  # on what was left out
    model_notes: list[str] = field(default_factory=list)
    _last: "tuple[ModelInfo, nn.Module] | None" = None

    @property
    def _names(self) -> set[str]:
        return {info.name for info in self.models.values()}

    def _examined(self, model: str, size: int | None) -> "tuple[ModelInfo, nn.Module]":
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
        config = typical.model_copy(update={"model": model, "image_size": size})
        info, network = initial_weights.inspect_model(
            sweep, config, self.factories.get(model), classes, amend
        )
        # FFCV resizes in its own way, and a pack's pictures are cut already.
        if self.catalog.reader == "beton":
            info = info.model_copy(update={"resize": CENTRE_SQUARE})
        if getattr(network, "pretrained_cfg", None) == {} and model not in self._names:
            self.model_notes.append(
                f"{model} has no preprocessor_config.json, so its images get ImageNet's mean and deviation."
            )
        self._last = info, network
        return self._last

    def network_of(self, info: ModelInfo) -> "nn.Module":
        """Build a model that was examined before, with the same starting weights."""
        found, network = self._examined(info.name, info.image_size)
        if found.digest != info.digest:
            raise InputError(
                f"model: the published weights of {info.name} are no longer those that this fit began with. "
                "Start a new fit."
            )
        return network

    def _add(self, info: ModelInfo, network: "nn.Module") -> None:
        self.models[info.sized_model] = info
        self.networks[info.sized_model] = network

    def add_all(self) -> None:
        """Add every model of the sweep, at every size of its space."""
        for model in self.sweep.model_names:
            for size in self.sweep.full_space.extremes("image_size"):
                info, network = self._examined(model, size)
                self._add(info.model_copy(update={"latency": _cpu_latency(info, network)}), network)

    def add_candidates(self, compute: Compute, first_only: bool = False) -> None:
        """Add the models of a fit that its time and its limits allow, or only the first of those."""
        refusals: list[InputError] = []
        with gpu_process() as run:
            for model in self.sweep.model_names:
                if first_only and self.models:
                    break
                is_candidate = model in CANDIDATES
                if model in self._names or (is_candidate and not self._is_worth_fetching(model, compute)):
                    continue
                try:
                    self._add_sizes(model, run)
                except InputError as error:
                    if not is_candidate:
                        raise
                    refusals.append(error)
                    self.notes.append(f"Skipping {model}: {str(error).removeprefix('model: ')}")
        if not self.models and len(refusals) == len(self.notes):
            raise refusals[0]
        if not self.models:
            raise InputError(f"No model is within the limits. {' '.join(self.notes)}")

    def _is_worth_fetching(self, model: str, compute: Compute) -> bool:
        sweep = self.sweep
        candidate = CANDIDATES[model]
        splits = self.catalog.splits
        if candidate.parameters > (sweep.search.max_params or candidate.parameters):
            self.is_limited = True
            self.notes.append(f"{model} has {candidate.parameters / 1e6:.0f}M parameters, above max_params.")
            return False
        budget = sweep.search.time_budget or 0
        have = len(self._names)
        images = min(
            self.catalog.training_images, 1.5 * sample_size(budget, compute, len(self.catalog.classes))
        )
        seconds = (images + len(splits["val"])) * candidate.work(self._sizes(model)[0]) / compute.speed
        share = 0.5 if have < 2 else min(0.5, _FIRST_PROBE_SHARE * (compute.workers / 2) ** 0.5)
        return not have or seconds <= share * budget

    def _sizes(self, model: str) -> list[int]:
        pins = self.sweep.full_space
        sizes = sizes_for(model, pins)
        if self.earlier is None or model != self.earlier.card.model or pins.has("image_size"):
            return sizes
        first = self.earlier.card.image_size
        return [first, *(size for size in sizes if size > first)]

    def _add_sizes(self, model: str, run: Run) -> None:
        search = self.sweep.search
        pins = self.sweep.full_space
        sizes = self._sizes(model)
        refusals = []
        too_slow = list[str]()
        if self.largest_size is not None and sizes[-1] > self.largest_size:
            sizes = sorted({min(size, self.largest_size) for size in sizes})
            self.model_notes.append(
                f"The data was packed for {self.largest_size} pixels, so no more are tried."
            )
        smaller = [] if pins.has("image_size") else [round(sizes[0] * share) for share in _SMALLER]
        for size in [*sizes, *smaller]:
            has_one = model in self._names
            if (size in smaller and (has_one or not too_slow)) or (size not in smaller and too_slow):
                continue
            try:
                info, network = self._examined(model, size)
            except SizeError as error:
                refusals.append(error)
                continue
            if info.parameters > (search.max_params or info.parameters):
                self.is_limited = True
                self.notes.append(f"{model} has {info.parameters:,} parameters, above max_params.")
                return
            latency = self._latency(info, network, run)
            if latency > (search.max_latency or latency):
                too_slow.append(f"{latency_text(latency)} at {size} pixels")
                continue
            self._add(info.model_copy(update={"latency": latency}), network)
        if too_slow:
            self.is_limited = True
            runtime = RUNTIME_NAMES[search.runtime]
            self.notes.append(f"In {runtime}, {model} takes {' and '.join(too_slow)}, above max_latency.")
        elif model not in self._names:
            raise refusals[0]

    def _latency(self, info: ModelInfo, network: "nn.Module", run: Run) -> float:
        from thawtune.trainables.inference.runtime_latency import latency_in

        try:
            return float(run(latency_in, self.sweep.search.runtime, network, info.name, info.image_size))
        except ThawtuneError as error:
            raise InputError(f"search.runtime: {str(error).removesuffix(' Nothing was written.')}") from None
