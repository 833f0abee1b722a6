"""A convolution of stride 1 as matrix products for each tap of its kernel, over real pixels only.

A 3 x 3 kernel would spend 56% of its work on the padding of a 2 x 2 map, and 31% on that of a 4 x 4 map.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

Sizes = Sequence[int]  # height, width


class _Run(NamedTuple):
    """Adjoining rows of the input that a tap carries to adjoining rows of the output."""

    tap: int
    source: slice
    target: slice
    is_first: bool  # of its tap


@functools.lru_cache(maxsize=256)
def _runs(size: Sizes, kernel: Sizes, batch: int) -> list[_Run]:
    (height, width) = size
    runs = []

    def rows(y: int, x: int, pixels: int) -> slice:
        return slice((y * width + x) * batch, (y * width + x + pixels) * batch)

    shifts = itertools.product(*(range(-(side // 2), side // 2 + 1) for side in kernel))
    for tap, (down, right) in enumerate(shifts):
        lines = range(max(0, -down), height - max(0, down))
        x = max(0, -right)
        pixels = width - abs(right)
        if right == 0:  # whole lines adjoin
            pixels *= len(lines)
            lines = lines[:1]
        for y in lines:
            runs.append(_Run(tap, rows(y + down, x + right, pixels), rows(y, x, pixels), y == lines[0]))
    return runs


class _TapProducts(torch.autograd.Function):
    """Convolves rows of (pixel, image) x channels with a weight of filters x taps x channels.

    Autograd's own backward pass would copy a whole gradient for each slice.
    """

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor, runs: list[_Run]) -> torch.Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.runs = runs
        output = rows.new_zeros(len(rows), len(weight))
        taps = weight.permute(1, 2, 0).unbind()
        for tap, source, target, _ in runs:
            output[target].addmm_(rows[source], taps[tap])
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (rows, weight) = ctx.saved_tensors
        gradient = gradients[0].contiguous()
        rows_gradient = None
        weight_gradient = None
        if ctx.needs_input_grad[0]:
            rows_gradient = torch.zeros_like(rows)
            taps = weight.unbind(1)
            for tap, source, target, _ in ctx.runs:
                rows_gradient[source].addmm_(gradient[target], taps[tap])
        if ctx.needs_input_grad[1]:
            weight_gradient = weight.new_empty(weight.shape)
            for tap, source, target, is_first in ctx.runs:
                weight_gradient[:, tap].addmm_(gradient[target].T, rows[source], beta=0 if is_first else 1)
        return rows_gradient, weight_gradient, None


def suits(size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes) -> bool:
    """Return whether the feature map keeps its size and every tap meets a pixel."""
    return all(stride[i] == 1 and kernel[i] == 2 * padding[i] + 1 and padding[i] < size[i] for i in (0, 1))


def convolve(images: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    batch = len(images)
    size = images.shape[2:]
    kernel = weight.shape[2:]
    rows = images.permute(2, 3, 0, 1).flatten(0, 2)
    taps = weight.permute(0, 2, 3, 1).flatten(1, 2)
    output: torch.Tensor = _TapProducts.apply(rows, taps, _runs(size, kernel, batch))
    output = (output if bias is None else output + bias).unflatten(0, (*size, batch))
    return output.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
