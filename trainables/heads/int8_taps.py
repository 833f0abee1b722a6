"""Reads a frozen network's taps in int8 with onnxruntime, and says where that is the quicker way."""

import importlib.util
import math
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from thawtune.spaces.factories import is_factory
from thawtune.trainables.backend.numerics import gains_by_bf16
from thawtune.trainables.backend.onnx_runner import OnnxRunner
from thawtune.trainables.backend.quantisation import quantised
from thawtune.trainables.heads.layer_reader import pool, read_layers
from thawtune.trainables.heads.taps import Tap, tap_features
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.models.onnx_trace import trace_to

# How many times as fast int8 is as PyTorch in its fastest precision. See benchmarks/frozen_features.py.
_OVER_BF16 = 1.7
_OVER_FP32 = {"convolutions": 2.2, "matrix products": 1.4}
_SETUP_SECONDS_A_PARAMETER = 4e-7  # to trace and to quantise
_MAX_PARAMETERS = 400e6  # an ONNX file holds 2 GB
_MIN_COSINE = 0.9  # between the taps' features in int8 and in fp32, without their mean


def seconds_in_int8(info: ModelInfo, pytorch_seconds: float) -> float:
    """Return the time of a pass on this CPU with its set-up, given its time in PyTorch, or infinity."""
    has_runtime = all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))
    is_measured = platform.machine() in ("x86_64", "AMD64")
    # A user's own network may branch on its input, which a trace would not notice.
    if not has_runtime or not is_measured or is_factory(info.name) or info.parameters > _MAX_PARAMETERS:
        return math.inf
    kind = "convolutions" if info.layers.has_batch_norm else "matrix products"
    speed_up = _OVER_BF16 if gains_by_bf16("cpu") else _OVER_FP32[kind]
    return _SETUP_SECONDS_A_PARAMETER * info.parameters + pytorch_seconds / speed_up


class _Taps(nn.Module):
    """The quantiser finds the backbone's layers by the name `network`."""

    def __init__(self, network: nn.Module, taps: Sequence[Tap]) -> None:
        super().__init__()
        self.network = network
        self._taps = [tap.model_dump() for tap in taps]
        self._matrices = [tap.pooling_matrix() for tap in taps]

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        layers = read_layers(self.network, lambda: forward_of(self.network)(images), self._taps)
        return tuple(map(pool, layers, self._matrices))


class Int8Taps(NamedTuple):
    runner: OnnxRunner
    offsets: list[torch.Tensor]  # which undo the bias that rounding gives each tap's features

    def __call__(self, images: torch.Tensor) -> list[torch.Tensor]:
        return list(map(torch.add, self.runner(images).values(), self.offsets))


@torch.no_grad()
def quantise_taps(network: nn.Module, taps: Sequence[Tap], images: torch.Tensor) -> Int8Taps | None:
    """Return None if the network cannot be quantised, or if that changes the features of `images` much."""
    names = [f"tap_{place}" for place in range(len(taps))]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "taps.onnx")
            trace_to(str(path), _Taps(network, taps).eval(), images.shape[-1], names)
            runner = OnnxRunner(quantised(path.read_bytes(), [images]))
        rounded = list(runner(images).values())
    except Exception:  # the exporter, the quantiser and the runtime share no base class
        return None
    offsets = []
    cosines = []
    for exact, theirs in zip(tap_features(network, images, taps), rounded, strict=True):
        offsets.append(exact.mean(0) - theirs.mean(0))
        cosines.append(functional.cosine_similarity(exact - exact.mean(0), theirs - theirs.mean(0)))
    return Int8Taps(runner, offsets) if torch.cat(cosines).mean() >= _MIN_COSINE else None
