"""Finds the places in a network that a kernel head may read, and the ways to pool each."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from thawtune.spaces.layers import LayerMap
from thawtune.trainables.inner_layers.layer_reader import pool, read_layers
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.forward_trace import trace

_MAX_BLOCKS = 8
# This share of the first blocks has no taps, because their features are little more than edges and colours.
_SKIPPED_SHARE = 0.2
_MAX_GRID_FEATURES = 4608
_GRIDS = (3, 2)  # cells a side; the first whose features are few enough is used
_MAX_PREFIX_TOKENS = 8  # a class token and registers


class Tap(BaseModel, frozen=True):
    """One way to turn a module's input or output into a vector for each image."""

    module: str
    reads: Literal["input", "output"] = "output"
    channels_first: bool = False
    positions: int
    channels: int
    pooling: Literal["token", "mean", "grid"] = "mean"
    grid: int = 1  # cells a side

    @property
    def size(self) -> int:
        return self.channels * self.grid**2

    def __str__(self) -> str:
        if self.reads == "input":
            return "the classifier's input"
        pooled = {"token": "class token", "mean": "mean", "grid": f"{self.grid} x {self.grid} grid"}
        return f"{self.module} ({pooled[self.pooling]})"

    def pooling_matrix(self) -> torch.Tensor:
        """Return the weight of each position in each cell. ONNX has no adaptive pooling, but it has this."""
        matrix = torch.zeros(self.grid**2, self.positions)
        side = _map_side(self.positions)
        if self.pooling == "token":
            matrix[0, 0] = 1
        elif side is None:
            matrix[0] = 1 / self.positions
        else:
            along_one_side = nn.functional.adaptive_avg_pool1d(torch.eye(side), self.grid).T.contiguous()
            matrix[:, -(side**2) :] = torch.kron(along_one_side, along_one_side)
        return matrix


def _map_side(positions: int) -> int | None:
    """Return the side of the square map that follows any prefix tokens, or None if there is no such map."""
    side = math.isqrt(positions)
    return side if positions - side**2 <= _MAX_PREFIX_TOKENS else None


def _taps_of_output(module: str, shape: Sequence[int]) -> Iterator[Tap]:
    """Yield the taps of an output of this shape, without its batch. Images are square, and so are maps."""
    channels_first = len(shape) == 3 and shape[1] == shape[2]
    channels = shape[0] if channels_first else shape[-1]
    positions = math.prod(shape) // channels
    mean = Tap(module=module, channels_first=channels_first, positions=positions, channels=channels)
    yield mean
    side = _map_side(positions)
    if side is None:
        return
    if side**2 < positions:
        yield mean.model_copy(update={"pooling": "token"})
    for grid in _GRIDS:
        if grid <= side and channels * grid**2 <= _MAX_GRID_FEATURES:
            yield mean.model_copy(update={"pooling": "grid", "grid": grid})
            return


def _spread(blocks: list[str]) -> list[str]:
    """Return the blocks worth reading: the last, and others evenly spaced before it."""
    blocks = blocks[int(_SKIPPED_SHARE * len(blocks)) :]
    places = np.linspace(0, len(blocks) - 1, min(_MAX_BLOCKS, len(blocks))).round().astype(int)
    return [blocks[place] for place in places]


def find_taps(network: nn.Module, layers: LayerMap, image: torch.Tensor) -> list[Tap]:
    """Return the candidate taps in the order of a forward pass. The last is the classifier's input.

    `image` is a batch of one.
    """
    seen = trace(network, lambda: forward_of(network)(image))
    times_called = Counter(call.module for call in seen.calls)
    shapes = {
        call.module: call.output.shape[1:]
        for call in seen.calls
        if call.module in layers.blocks and call.module != layers.classifier
        if times_called[call.module] == 1 and call.output is not None
        if call.output.is_floating_point() and 2 <= call.output.dim() <= 4 and len(call.output) == 1
    }
    taps = [tap for block in _spread(list(shapes)) for tap in _taps_of_output(block, shapes[block])]
    classifier = next(call for call in seen.calls if call.module == layers.classifier)
    assert classifier.output is not None
    last = Tap(
        module=layers.classifier,
        reads="input",
        positions=math.prod(classifier.output.shape[1:-1]),
        channels=network.get_submodule(layers.classifier).in_features,
    )
    return [*taps, last]


def tap_features(network: nn.Module, images: torch.Tensor, taps: Sequence[Tap]) -> list[torch.Tensor]:
    """Return each tap's features of a batch of images."""
    layers = read_layers(network, lambda: forward_of(network)(images), [tap.model_dump() for tap in taps])
    matrices = [tap.pooling_matrix().to(images.device) for tap in taps]
    return [pool(values, matrix) for values, matrix in zip(layers, matrices, strict=True)]


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def unread_layers(network: nn.Module, taps: Sequence[Tap], image: torch.Tensor) -> tuple[str, ...]:
    """Return the modules that have parameters, of which a pass up to the last tap uses none."""
    used = trace(network, lambda: tap_features(network, image, taps)).first_use
    parameters = dict(network.named_parameters(remove_duplicate=False))
    used_tensors = {parameters[name] for name in used}  # a tied one has several names
    read = {_owner(name) for name, parameter in parameters.items() if parameter in used_tensors}
    return tuple(owner for owner in dict.fromkeys(map(_owner, parameters)) if owner not in read)


def without_layers(weights: StateDict, layers: Collection[str]) -> StateDict:
    return {name: tensor for name, tensor in weights.items() if _owner(name) not in layers}


def empty_layers(network: nn.Module, layers: Collection[str]) -> None:
    """Free the layers' parameters. The network alone then fails, where it would have given wrong logits."""
    for layer in layers:
        module = network.get_submodule(layer)
        for name, _ in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(torch.empty(0), requires_grad=False))


def main_directions(centred: torch.Tensor, count: int) -> torch.Tensor:
    """Return the first principal components as rows, by way of the images' Gram matrix, which is small."""
    mixtures = torch.linalg.eigh((centred @ centred.T).double()).eigenvectors[:, -count:].float()
    return torch.linalg.qr(centred.T @ mixtures.flip(1)).Q.T
