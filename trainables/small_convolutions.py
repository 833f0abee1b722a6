"""Computes convolutions on small feature maps as matrix products.

With few pixels, oneDNN's bf16 convolution spends most of its time rearranging the kernel and its gradient.
Those are a network's last layers, which are the ones that fine-tuning trains.
"""

import functools
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MOST_OUTPUT_PIXELS = 16
_MOST_INPUT_PIXELS = 64
_FEWEST_CHANNELS = 128
Pair = tuple[int, int]


@functools.cache
def _taps(size: Pair, kernel: Pair, stride: Pair, padding: Pair) -> torch.Tensor:
    """A 0/1 matrix that picks, for each output pixel and each place in the kernel, the pixel under it."""
    pixels = size[0] * size[1]
    with torch.inference_mode(False):
        patches = functional.unfold(torch.eye(pixels).view(pixels, 1, *size), kernel, 1, padding, stride)
        return patches.permute(2, 1, 0).reshape(-1, pixels).bfloat16()


def _conv2d(
    images: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> torch.Tensor | None:
    is_plain = groups == 1 and dilation == (1, 1) and isinstance(padding, tuple) and isinstance(stride, tuple)
    if not is_plain or images.dim() != 4:
        return None
    (batch, channels, *size), (filters, _, *kernel) = images.shape, weight.shape
    rows, columns = ((size[i] + 2 * padding[i] - kernel[i]) // stride[i] + 1 for i in (0, 1))
    is_small = 0 < rows * columns <= _MOST_OUTPUT_PIXELS and size[0] * size[1] <= _MOST_INPUT_PIXELS
    if not is_small or channels < _FEWEST_CHANNELS:
        return None
    taps = _taps(tuple(size), tuple(kernel), stride, padding)
    patches = taps.expand(batch, -1, -1) @ images.permute(0, 2, 3, 1).reshape(batch, -1, channels)
    matrix = weight.permute(0, 2, 3, 1).reshape(filters, -1)
    output = functional.linear(patches.reshape(batch * rows * columns, -1), matrix, bias)
    return output.view(batch, rows, columns, filters).permute(0, 3, 1, 2)


class SmallConvolutions(TorchFunctionMode):
    """For use under the CPU's bf16 autocast. The model itself is not changed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_convolution = func is functional.conv2d and len(args) == 7 and torch.is_autocast_enabled("cpu")
        output = _conv2d(*args) if is_convolution else None
        return func(*args, **(kwargs or {})) if output is None else output
