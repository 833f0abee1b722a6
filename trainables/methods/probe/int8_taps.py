"""Reads a frozen network's taps in int8 with onnxruntime."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from thawtune.trainables.backend.onnx_runner import OnnxRunner
from thawtune.trainables.backend.quantisation import quantised
from thawtune.trainables.inner_layers.layer_reader import pool, read_layers
from thawtune.trainables.inner_layers.taps import Tap, tap_features
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.onnx_trace import trace_to

_MIN_COSINE = 0.9  # between the taps' features in int8 and in fp32, without their mean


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
