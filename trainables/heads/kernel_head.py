"""Runs a kernel head. The model card's script holds a copy of this source, so it imports only PyTorch."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

RBF_GAMMA = 1.5


class _AllRead(Exception):
    """Ends a forward pass, since the head needs none of the later layers."""


def read_layers(
    network: nn.Module, forward: Callable[[], Any], taps: Sequence[dict[str, Any]]
) -> list[torch.Tensor]:
    """Run the network as far as the last tap. Return each tap's values as image x position x channel."""
    found: dict[int, torch.Tensor] = {}
    thread = threading.get_ident()

    def reader(place: int) -> Callable[..., None]:
        def read(module: nn.Module, inputs: Any, output: Any = None) -> None:
            if threading.get_ident() != thread:  # another thread is running the same network
                return
            values = inputs if taps[place]["reads"] == "input" else output
            values = values[0] if isinstance(values, tuple) else values
            if taps[place]["channels_first"]:
                values = values.permute(0, 2, 3, 1)
            # A copy, because the next layer may change its input in place.
            found[place] = values.reshape(values.shape[0], -1, values.shape[-1]).to(torch.float32, copy=True)
            if len(found) == len(taps):
                raise _AllRead

        return read

    with contextlib.ExitStack() as hooks, contextlib.suppress(_AllRead):
        for place, tap in enumerate(taps):
            module = network.get_submodule(tap["module"])
            if tap["reads"] == "input":
                hooks.enter_context(module.register_forward_pre_hook(reader(place)))
            else:
                hooks.enter_context(module.register_forward_hook(reader(place)))
        forward()
    return [found[place] for place in range(len(taps))]


def pool(values: torch.Tensor, pooling: torch.Tensor) -> torch.Tensor:
    """Return one vector for each image. Each row of `pooling` is a weighted mean over the positions."""
    with torch.autocast(values.device.type, enabled=False):
        return (pooling @ values).flatten(1)


def join(features: Sequence[torch.Tensor], centres: Sequence[torch.Tensor]) -> torch.Tensor:
    """Join the taps' features into a vector of length 1, in which each tap has the same weight."""
    units = [nn.functional.normalize(x - centre, dim=1) for x, centre in zip(features, centres, strict=True)]
    return torch.cat(units, dim=1) / len(units) ** 0.5


def rbf(cosines: torch.Tensor) -> torch.Tensor:
    return torch.exp(RBF_GAMMA * (cosines - 1))


class KernelHead(nn.Module):
    """Computes logits from inner layers of a network.

    `tensors` has a `pooling` and a `centre` for each tap, a `weight` and a `bias`. With an RBF kernel it also
    has `support`, the joined features of training images.
    """

    def __init__(self, taps: Sequence[dict[str, Any]], tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.taps = list(taps)
        self.is_rbf = "support" in tensors
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float())

    def forward(self, network: nn.Module, forward: Callable[[], Any]) -> torch.Tensor:
        """`forward` calls the network on a batch of images."""
        layers = read_layers(network, forward, self.taps)
        features = [pool(values, self.get_buffer(f"pooling_{i}")) for i, values in enumerate(layers)]
        return self.logits(features)

    def logits(self, features: Sequence[torch.Tensor]) -> torch.Tensor:
        with torch.autocast(features[0].device.type, enabled=False):
            inputs = join(features, [self.get_buffer(f"centre_{i}") for i in range(len(features))])
            if self.is_rbf:
                inputs = rbf(nn.functional.linear(inputs, self.get_buffer("support")))
            return nn.functional.linear(inputs, self.get_buffer("weight"), self.get_buffer("bias"))
