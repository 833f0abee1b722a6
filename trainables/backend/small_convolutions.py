"""Computes convolutions on small feature maps as matrix products.

With few pixels, oneDNN's convolution spends most of its time rearranging the kernel and its gradient.
Those are a network's last layers, which are the ones that fine-tuning trains.
"""

import functools
import sys
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from thawtune.trainables.backend import tap_products
from thawtune.trainables.internals import torch_internals

_MIN_CHANNELS = 128
Pair = tuple[int, int]


@functools.cache
def is_amd_with_avx512() -> bool:
    """Return whether this is a CPU on which MKL's fp32 products run at half of oneDNN's speed."""
    is_wide = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _max_pixels(is_pointwise: bool, weight: torch.Tensor) -> int:
    """Return the largest output at which matrix products are faster. See benchmarks/convolutions.py."""
    if not torch.is_autocast_enabled("cpu"):
        if is_amd_with_avx512():
            return 0 if is_pointwise else 4
        return 16
    if is_pointwise:  # it needs no patches
        return 64
    # On 7 x 7 pixels they lose forward, and win more than that back in the kernel's gradient.
    trains_large = torch.is_grad_enabled() and weight.requires_grad and weight.shape[1] >= 512
    return 49 if trains_large and is_amd_with_avx512() else 16


@functools.cache
def _taps(size: Pair, kernel: Pair, stride: Pair, padding: Pair) -> tuple[torch.Tensor, list[slice]]:
    """Return a 0/1 matrix that picks the input pixel for each output pixel and each kernel position.

    Rows and columns at the kernel's edge that only ever meet padding are left out; the slices give the rest.
    """
    pixels = size[0] * size[1]
    with torch.inference_mode(False):
        patches = functional.unfold(torch.eye(pixels).view(pixels, 1, *size), kernel, 1, padding, stride)
        taps = patches.permute(2, 1, 0).unflatten(1, kernel)
        met = taps.sum((0, 3)).nonzero().T.tolist()
        part = [slice(min(places, default=0), max(places, default=0) + 1) for places in met]
        return taps[:, part[0], part[1]].reshape(-1, pixels), part


def _conv2d(by_taps: bool, images: torch.Tensor, weight: torch.Tensor, *rest: Any) -> torch.Tensor | None:
    bias, stride, padding, dilation, groups = rest
    is_plain = groups == 1 and dilation == (1, 1) and isinstance(padding, tuple) and isinstance(stride, tuple)
    if not is_plain or images.dim() != 4 or images.shape[1] < _MIN_CHANNELS:
        return None
    (batch, _, *size) = images.shape
    (filters, _, *kernel) = weight.shape
    rows, columns = ((size[i] + 2 * padding[i] - kernel[i]) // stride[i] + 1 for i in (0, 1))
    is_pointwise = kernel == [1, 1] and padding == (0, 0)
    max_pixels = _max_pixels(is_pointwise, weight)
    is_small = is_pointwise or size[0] * size[1] <= 4 * max_pixels
    if not is_small or not 0 < rows * columns <= max_pixels:
        return None
    if by_taps and not is_pointwise and tap_products.suits(size, kernel, stride, padding):
        return tap_products.convolve(images, weight, bias)
    pixels = images.permute(0, 2, 3, 1)
    weight = weight.permute(0, 2, 3, 1)
    if is_pointwise:
        patches = pixels[:, :: stride[0], :: stride[1]] if stride != (1, 1) else pixels
    else:
        taps, part = _taps(tuple(size), tuple(kernel), stride, padding)
        patches = taps.to(images.dtype).expand(batch, -1, -1) @ pixels.flatten(1, 2)
        if len(taps) < rows * columns * kernel[0] * kernel[1]:  # a slice costs a copy of the gradient
            weight = weight[:, part[0], part[1]]
    matrix = weight.flatten(1)
    output = functional.linear(patches.reshape(batch * rows * columns, matrix.shape[1]), matrix, bias)
    return output.view(batch, rows, columns, filters).permute(0, 3, 1, 2)


class SmallConvolutions(TorchFunctionMode):
    """A mode that replaces small convolutions on a CPU, without changing the model."""

    def __init__(self, in_trial: bool) -> None:
        super().__init__()
        self._in_trial = in_trial

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = None
        # torch.func and forward derivatives need PyTorch's own convolution.
        if func is functional.conv2d and len(args) == 7 and not torch_internals.is_in_functional_transform():
            # In bf16, products by tap would round each partial sum.
            output = _conv2d(self._in_trial and not torch.is_autocast_enabled("cpu"), *args)
        return func(*args, **(kwargs or {})) if output is None else output
