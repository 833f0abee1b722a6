"""Finds the places in an image that one output of a model rests on, by hiding each place in turn.

It needs only forward passes, so it suits every network and head. Gradients times activations, as in
Grad-CAM and its relatives, miss the evidence more often, above all in transformers.
"""

import itertools

import numpy as np
import torch
from torch.nn import functional

from thawtune.trainables.inference.predictor import Predictor

_CELLS = 8  # a side. A window covers two by two, and moves by one.
_WINDOWS_A_CELL = 4
_CLEAR_DROP = 0.1  # of the output, from which a place gets the full heat
_BATCH_PIXELS = 16 * 168**2


def _windows(size: int) -> torch.Tensor:
    """Return window x 1 x row x column, true within each window.

    The outer ones stick out of the picture, so that every cell lies in four.
    """
    edges = [0, *np.linspace(0, size, _CELLS + 1).round().astype(int), size]
    spans = [slice(start, stop) for start, stop in zip(edges, edges[2:], strict=False)]
    windows = torch.zeros(len(spans) ** 2, 1, size, size, dtype=torch.bool)
    for window, (rows, columns) in zip(windows, itertools.product(spans, spans), strict=True):
        window[0, rows, columns] = True
    return windows


@torch.no_grad()
def occlusion_heat(model: Predictor, image: torch.Tensor, output: int) -> np.ndarray:
    """Return a value from 0 to 1 for each pixel. `image` is a batch of one input."""
    size = image.shape[-1]
    task = model.card.problem.task

    def scores(images: torch.Tensor) -> torch.Tensor:
        logits = model(images).double().cpu()  # a number may lie far from 0
        # A class gains only by its lead over the others.
        return logits[:, output] - logits.mean(1) if task == "multiclass" else logits[:, output]

    windows = _windows(size)
    fill = image.cpu().flatten(2).median(2).values[:, :, None, None].to(image.device)  # its typical colour
    batches = windows.to(image.device).split(max(1, _BATCH_PIXELS // size**2))
    whole = scores(image)
    drops = whole - torch.cat([scores(torch.where(hidden, fill, image)) for hidden in batches])
    drops = drops.abs() if task == "regression" else drops.relu()  # a number rests on what lowers it, too
    cells = functional.adaptive_avg_pool2d(torch.tensordot(drops, windows.double(), 1)[None], _CELLS)
    heat = functional.interpolate(cells, size, mode="bicubic")[0, 0].clamp(min=0)
    # Where no place matters much, the map stays faint. Otherwise it would show noise as evidence.
    least = 0.0 if task == "regression" else _WINDOWS_A_CELL * _CLEAR_DROP * float(whole.abs())
    return np.asarray((heat / max(float(heat.max()), least, 1e-12)).float().numpy())
