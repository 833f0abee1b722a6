"""Runs a kernel head. The model card's script copies this source, after that of `layer_reader`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from thawtune.trainables.inner_layers.layer_reader import pool, read_layers

RBF_GAMMA = 1.5


def join(features: Sequence[torch.Tensor], centres: Sequence[torch.Tensor]) -> torch.Tensor:
    """Join the taps' features into a vector of length 1, in which each tap has the same weight."""
    units = [nn.functional.normalize(x - centre, dim=1) for x, centre in zip(features, centres, strict=True)]
    return torch.cat(units, dim=1) / len(units) ** 0.5


def rbf(cosines: torch.Tensor) -> torch.Tensor:
    return torch.exp(RBF_GAMMA * (cosines - 1))


class KernelHead(nn.Module):
    """Computes logits from inner layers of a network.

    `tensors` has a `pooling` and a `centre` for each tap, a `weight` and a `bias`. With a quadratic kernel it
    also has a `basis` of main directions, and for each output the weights of their `products`. A head of
    release 0.6 may have an RBF kernel's `support`.
    """

    def __init__(self, taps: Sequence[dict[str, Any]], tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.taps = list(taps)
        self.is_rbf = "support" in tensors
        self.is_quadratic = "products" in tensors
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float())

    def forward(self, network: nn.Module, forward: Callable[[], Any]) -> torch.Tensor:
        """`forward` calls the network on a batch of images."""
        return self.logits(self.features(network, forward))

    def features(self, network: nn.Module, forward: Callable[[], Any]) -> list[torch.Tensor]:
        layers = read_layers(network, forward, self.taps)
        return [pool(values, self.get_buffer(f"pooling_{i}")) for i, values in enumerate(layers)]

    def joined(self, features: Sequence[torch.Tensor]) -> torch.Tensor:
        with torch.autocast(features[0].device.type, enabled=False):
            return join(features, [self.get_buffer(f"centre_{i}") for i in range(len(features))])

    def logits(self, features: Sequence[torch.Tensor]) -> torch.Tensor:
        return self.logits_of_joined(self.joined(features))

    def logits_of_joined(self, inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            if self.is_rbf:
                inputs = rbf(nn.functional.linear(inputs, self.get_buffer("support")))
            logits = nn.functional.linear(inputs, self.get_buffer("weight"), self.get_buffer("bias"))
            return logits + self._quadratic_terms(inputs) if self.is_quadratic else logits

    def _quadratic_terms(self, inputs: torch.Tensor) -> torch.Tensor:
        products = self.get_buffer("products")
        main = nn.functional.linear(inputs, self.get_buffer("basis"))
        halves = nn.functional.linear(main, products.flatten(0, 1)).reshape(-1, *products.shape[:2])
        return (halves @ main.unsqueeze(2))[:, :, 0]
