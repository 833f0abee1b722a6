"""Measures how far an image is from the training images. The model card's script copies this source."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from thawtune.trainables.inner_layers.layer_reader import pool, watched_layers


def unit_features(features: Sequence[torch.Tensor]) -> torch.Tensor:
    """Join the taps' features into a vector of length 1."""
    return (
        torch.cat([nn.functional.normalize(values, dim=1) for values in features], 1) / len(features) ** 0.5
    )


class UnknownCheck(nn.Module):
    """Computes a distance beside the logits, in the same forward pass.

    `tensors` has a `pooling` for each tap, and of the training images' features: their `mean`, their main
    directions as `basis`, the `scales` of those and the `rest_scale` of all others, and cluster `centres`.
    """

    def __init__(self, taps: Sequence[dict[str, Any]], tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.taps = list(taps)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float(), persistent=False)

    def forward(self, network: nn.Module, logits_of: Callable[[], Any]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits and the distances. `logits_of` runs the model on a batch of images."""
        with watched_layers(network, self.taps) as layers:
            logits = logits_of()
        features = [pool(layers[i], self.get_buffer(f"pooling_{i}")) for i in range(len(self.taps))]
        return logits, self.distances(features)

    def distances(self, features: Sequence[torch.Tensor]) -> torch.Tensor:
        """Add up how far an image is from the nearest cluster, and how far outside the main directions."""
        centred = unit_features(features) - self.get_buffer("mean")
        main = nn.functional.linear(centred, self.get_buffer("basis"))
        rest = centred - main @ self.get_buffer("basis")
        offsets = (main * self.get_buffer("scales")).unsqueeze(1) - self.get_buffer("centres")
        nearest = offsets.square().sum(2).min(1).values
        return nearest + (rest * self.get_buffer("rest_scale")).square().sum(1)
