"""Computes the features that the check for unknown images compares, for a model whose trial kept none."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from thawtune.spaces.layers import LayerMap
from thawtune.trainables.backend.numerics import autocast, fastest_precision
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.inner_layers.taps import Tap, find_taps, tap_features
from thawtune.trainables.models.forward_trace import example_images

_CONVOLUTIONAL_BLOCKS = 3


def taps_to_check(model: Predictor, layers: LayerMap) -> list[Tap]:
    """Return a kernel head's own taps, or else the classifier's input.

    In a convolutional network that input knows little but the classes, so earlier blocks are added.
    """
    if model.card.kernel_head is not None:
        return list(model.card.kernel_head.taps)
    *inner, last = find_taps(model.network, layers, example_images(1, model.card.image_size).to(model.device))
    if not layers.has_batch_norm:
        return [last]
    means = [tap for tap in inner if tap.pooling == "mean"]
    return [*means[-_CONVOLUTIONAL_BLOCKS - 1 : -1], last]


@torch.no_grad()
def features_of(model: Predictor, taps: Sequence[Tap], batches: Iterable[np.ndarray]) -> list[torch.Tensor]:
    """Return each tap's features of these batches of pixels."""
    device = model.device.type
    precision = "fp32" if model.card.precision == "fp32" else fastest_precision(device)
    with autocast(device, precision, own_convolutions=False):
        parts = [tap_features(model.network, model.normalised(pixels), taps) for pixels in batches]
    return [torch.cat(column).cpu() for column in zip(*parts, strict=True)]
