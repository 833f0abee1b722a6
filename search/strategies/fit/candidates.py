"""Decides which models a fit may try: those that its time allows, at the sizes that its limits allow."""

from typing import TYPE_CHECKING

from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.strategies.fit.sizes import searched_images
from thawtune.spaces.errors import InputError, SizeError, ThawtuneError
from thawtune.spaces.fit_space import CANDIDATES, sizes_for
from thawtune.spaces.sweep import RUNTIME_NAMES
from thawtune.spaces.units import latency_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.gpu_process import Run, gpu_process
from thawtune.trainables.models.info import ModelInfo

if TYPE_CHECKING:
    from torch import nn

_FIRST_PROBE_SHARE = 0.35  # the share of the budget that a model's first probe may take, with two workers
_SMALLER = (0.75, 0.5)  # fractions of a model's first size, which are tried if that size is above max_latency


class Candidates:
    """Adds models to an inspector, and notes there which it has left out."""

    def __init__(self, inspector: ModelInspector, compute: Compute) -> None:
        self._inspector = inspector
        self._sweep = inspector.sweep
        self._notes = inspector.notes
        self._compute = compute

    def add(self, first_only: bool = False) -> None:
        inspector = self._inspector
        refusals: list[InputError] = []
        with gpu_process() as run:
            for model in self._sweep.model_names:
                if first_only and inspector.models:
                    break
                is_candidate = model in CANDIDATES
                if model in inspector.names or (is_candidate and not self._is_worth_fetching(model)):
                    continue
                try:
                    self._add_sizes(model, run)
                except InputError as error:
                    if not is_candidate:
                        raise
                    refusals.append(error)
                    self._notes.append(f"Skipping {model}: {str(error).removeprefix('model: ')}")
        if not inspector.models and len(refusals) == len(self._notes):
            raise refusals[0]
        if not inspector.models:
            raise InputError(f"No model is within the limits. {' '.join(self._notes)}")

    def _is_worth_fetching(self, model: str) -> bool:
        sweep = self._sweep
        compute = self._compute
        catalog = self._inspector.catalog
        candidate = CANDIDATES[model]
        if candidate.parameters > (sweep.search.max_params or candidate.parameters):
            self._notes.append(f"{model} has {candidate.parameters / 1e6:.0f}M parameters, above max_params.")
            return False
        added = len(self._inspector.names)
        images = searched_images(sweep, catalog, compute) + len(catalog.splits["val"])
        seconds = images * candidate.work(self._sizes(model)[0]) / compute.speed
        share = 0.5 if added < 2 else min(0.5, _FIRST_PROBE_SHARE * (compute.workers / 2) ** 0.5)
        return not added or seconds <= share * (sweep.search.time_budget or 0)

    def _sizes(self, model: str) -> list[int]:
        pins = self._sweep.full_space
        earlier = self._inspector.earlier
        sizes = sizes_for(model, pins)
        if earlier is None or model != earlier.card.model or pins.has("image_size"):
            return sizes
        first = earlier.card.image_size
        return [first, *(size for size in sizes if size > first)]

    def _add_sizes(self, model: str, run: Run) -> None:
        inspector = self._inspector
        search = self._sweep.search
        sizes = self._sizes(model)
        refusals = []
        too_slow = list[str]()
        packed_size = inspector.largest_size
        if packed_size is not None and sizes[-1] > packed_size:
            sizes = sorted({min(size, packed_size) for size in sizes})
            inspector.model_notes.append(
                f"The data was packed for {packed_size} pixels, so no more are tried."
            )
        is_pinned = self._sweep.full_space.has("image_size")
        smaller = [] if is_pinned else [round(sizes[0] * share) for share in _SMALLER]
        for size in [*sizes, *smaller]:
            has_one = model in inspector.names
            if (size in smaller and (has_one or not too_slow)) or (size not in smaller and too_slow):
                continue
            try:
                info, network = inspector.examine(model, size)
            except SizeError as error:
                refusals.append(error)
                continue
            if info.parameters > (search.max_params or info.parameters):
                self._notes.append(f"{model} has {info.parameters:,} parameters, above max_params.")
                return
            latency = self._latency(info, network, run)
            if latency > (search.max_latency or latency):
                too_slow.append(f"{latency_text(latency)} at {size} pixels")
                continue
            inspector.add(info.model_copy(update={"latency": latency}), network)
            for form, short_network in inspector.truncated_forms(info, network):
                latency = self._latency(form, short_network, run)
                inspector.add(form.model_copy(update={"latency": latency}), short_network)
        if too_slow:
            runtime = RUNTIME_NAMES[search.runtime]
            self._notes.append(f"In {runtime}, {model} takes {' and '.join(too_slow)}, above max_latency.")
        elif model not in inspector.names:
            raise refusals[0]

    def _latency(self, info: ModelInfo, network: "nn.Module", run: Run) -> float:
        from thawtune.trainables.inference.runtime_latency import latency_in

        try:
            return float(run(latency_in, self._sweep.search.runtime, network, info.name, info.image_size))
        except ThawtuneError as error:
            raise InputError(f"search.runtime: {str(error).removesuffix(' Nothing was written.')}") from None
