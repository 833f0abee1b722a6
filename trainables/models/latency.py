"""What a network costs to run, and the learning rates that suit its weights."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

from thawtune.spaces.layers import LayerMap
from thawtune.spaces.presets import Rates
from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.forward_trace import Trace, evaluating, example_images

_RESNET_WEIGHTS = 0.24  # their typical size in timm's ResNets, for which `Rates` has its defaults
_WITHOUT_BATCH_NORM = Rates(full=4e-5, classifier=2e-3)
_TIMED_ON_A_CPU = 12e9
_TIMED_ON_A_GPU = 12e12  # multiply-adds
_TIMED_SECONDS = 0.1
_MAX_RUNS = 15


def multiply_adds(model: nn.Module, layers: LayerMap, seen: Trace, batch: int) -> tuple[int, ...]:
    """Count the multiply-adds of each layer for one image, in its convolutions and linear layers."""
    counts = dict.fromkeys((layer.name for layer in layers.layers), 0)
    for call in seen.calls:
        weight = getattr(model.get_submodule(call.module), "weight", None)
        if call.module in counts and call.output is not None and getattr(weight, "ndim", 0) > 1:
            assert weight is not None
            counts[call.module] += call.output.numel() * weight[0].numel() // batch
    return tuple(counts.values())


def suited_rates(model: nn.Module, layers: LayerMap) -> Rates:
    """Behind BatchNorm only a weight's direction counts, so a step is large or small beside the weight.

    Without it, as in transformers, pretrained features survive only far smaller steps.
    """
    if not layers.has_batch_norm:
        return _WITHOUT_BATCH_NORM
    sizes = [float(p.detach().square().mean().sqrt()) for p in model.parameters() if p.dim() > 1]
    halvings = round(math.log2(_RESNET_WEIGHTS / max(statistics.median(sizes), 1e-3)))
    return Rates(full=Rates().times(0.5 ** max(0, halvings)))


def image_seconds(model: nn.Module, work: int, size: int, numerics: Numerics, most: int = 32) -> float:
    """Return the time for one image in a batch. `work` is its multiply-adds, which bound the batch."""
    timed = _TIMED_ON_A_CPU if numerics.device == "cpu" else _TIMED_ON_A_GPU
    count = min(most, max(2, int(timed / max(1, work))))
    return forward_seconds(model, example_images(count, size).to(numerics.device), numerics) / count


def median_seconds(work: Callable[[], object]) -> float:
    """Return the median time of a call, after one to warm up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < _TIMED_SECONDS and len(times) < _MAX_RUNS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def forward_seconds(model: nn.Module, images: torch.Tensor, numerics: Numerics | None) -> float:
    """Return the median time of a pass. Without `numerics`, in plain fp32."""
    with evaluating(model), numerics.autocast() if numerics else contextlib.nullcontext():
        return median_seconds(lambda: forward_of(model)(images).cpu())  # the copy waits for a GPU
