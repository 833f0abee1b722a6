"""Augments and normalises whole batches, on the device that trains."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from thawtune.spaces.augmentation import Augmentation
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.data.loaders.rand_augment import rand_augment

CROP_AREA = (0.35, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
# The limits of a warp of strength 1.
_TURN = math.radians(10)
_LOG_ZOOM = 0.12
_SHEAR = 0.1
_SHIFT = 0.08  # of the side
_LOG_COLOUR_CHANGE = 0.4  # of brightness and of contrast, at a `colour_jitter` of 1
# The columns of a sample's draws. Its horizontal flip and its crop have the first five.
_TURNS = slice(5, 7)
_WARP = slice(7, 12)
_COLOURS = slice(12, 14)


def draws(seed: int, epoch: int, samples: int) -> np.ndarray:
    """Return uniform numbers for each sample id. They decide how it is changed in this epoch."""
    flip_and_crop = np.random.default_rng([seed, epoch, 1]).random((samples, _TURNS.start), dtype=np.float32)
    columns = _COLOURS.stop - _TURNS.start
    others = np.random.default_rng([seed, epoch, 2]).random((samples, columns), dtype=np.float32)
    return np.hstack([flip_and_crop, others])


def augmented(
    images: torch.Tensor, augmentation: Augmentation, drawn: np.ndarray, aspects: np.ndarray, size: int
) -> torch.Tensor:
    """Change a uint8 batch (sample, row, column, RGB). The result has values from 0 to 255."""
    distortion, flips, strength, colour_jitter = augmentation
    flipped = is_flipped(drawn) & (flips != "none")
    if distortion == "crop":
        images = crop(images, crop_boxes(drawn, aspects, strength), flipped, size)
    elif flips != "none":
        images = flip(images, flipped)
    if flips == "all":
        images = turn(images, drawn[:, _TURNS] < 0.5)
    if distortion == "rand_augment":
        images = rand_augment(images, strength)
    if distortion == "warp":
        images = warp(images, strength * (2 * drawn[:, _WARP] - 1))
    if colour_jitter:
        images = jitter_colours(images, colour_jitter * (2 * drawn[:, _COLOURS] - 1))
    return images


def is_flipped(drawn: np.ndarray) -> np.ndarray:
    return drawn[:, 0] < 0.5


def flip(images: torch.Tensor, which: np.ndarray) -> torch.Tensor:
    """Flip some images of a uint8 batch horizontally, in place."""
    chosen = to_device(torch.from_numpy(np.flatnonzero(which)), str(images.device))
    images[chosen] = images[chosen].flip(2)
    return images


def turn(images: torch.Tensor, which: np.ndarray) -> torch.Tensor:
    """Flip some images vertically and transpose some, in place. `which` has a column for each of the two.

    Together with a horizontal flip, that gives all eight symmetries of a square.
    """
    upside_down, transposed = (
        to_device(torch.from_numpy(np.flatnonzero(column)), str(images.device)) for column in which.T
    )
    images[upside_down] = images[upside_down].flip(1)
    images[transposed] = images[transposed].transpose(1, 2)
    return images


def warp(images: torch.Tensor, amounts: np.ndarray) -> torch.Tensor:
    """Turn, zoom, shear and shift each image. `amounts` has those five as multiples of their limits."""
    angle, log_zoom, shear, across, down = (amounts * (_TURN, _LOG_ZOOM, _SHEAR, 2 * _SHIFT, 2 * _SHIFT)).T
    cos = np.exp(log_zoom) * np.cos(angle)
    sin = np.exp(log_zoom) * np.sin(angle)
    maps = np.stack([cos, shear - sin, across, sin, cos, down], axis=1).astype(np.float32).reshape(-1, 2, 3)
    source = images.permute(0, 3, 1, 2).float()
    on_device = to_device(torch.from_numpy(maps), str(images.device))
    grid = functional.affine_grid(on_device, list(source.shape), align_corners=False)
    pixels = functional.grid_sample(source, grid, padding_mode="border", align_corners=False)
    return pixels.permute(0, 2, 3, 1)


def jitter_colours(images: torch.Tensor, amounts: np.ndarray) -> torch.Tensor:
    """Change each image's contrast and brightness. `amounts` has the two as multiples of their limit."""
    factors = torch.from_numpy(np.exp(_LOG_COLOUR_CHANGE * amounts).astype(np.float32))
    contrast, brightness = to_device(factors, str(images.device)).T[..., None, None, None]
    pixels = images.float()
    mean = pixels.mean((1, 2, 3), keepdim=True)
    return (pixels * (contrast * brightness)).add_(mean * (1 - contrast) * brightness).clamp_(0, 255)


def crop_boxes(drawn: np.ndarray, aspects: np.ndarray, strength: float = 1.0) -> np.ndarray:
    """Left, top, width and height of each random crop, as shares of the picture."""
    smallest = CROP_AREA[0] ** strength
    area = smallest + drawn[:, 1] * (CROP_AREA[1] - smallest)
    shape = CROP_ASPECT[0] * (CROP_ASPECT[1] / CROP_ASPECT[0]) ** drawn[:, 2] / aspects
    width = np.sqrt(area * shape)
    height = np.sqrt(area / shape)
    excess = np.maximum(1, np.maximum(width, height))  # a crop that sticks out shrinks and keeps its shape
    width = width / excess
    height = height / excess
    return np.stack([drawn[:, 3] * (1 - width), drawn[:, 4] * (1 - height), width, height], axis=1)


def crop(images: torch.Tensor, boxes: np.ndarray, flips: np.ndarray, size: int) -> torch.Tensor:
    """Bilinear crops of a uint8 batch of squares, with values from 0 to 255."""
    side = images.shape[1]
    corners = np.minimum(np.rint(boxes[:, :2] * side), side - 1)
    pixels = np.concatenate([corners, np.clip(np.rint(boxes[:, 2:] * side), 1, side - corners)], axis=1)
    if images.device.type != "cpu":
        return crop_with_grid(images, pixels / side, flips, size)
    # On a CPU, the uint8 kernel on one image at a time is three to six times as fast as a sampling grid.
    pictures = images.permute(0, 3, 1, 2).split(1)
    crops = [
        functional.interpolate(picture[:, :, top : top + high, left : left + wide], size, mode="bilinear")
        for picture, (left, top, wide, high) in zip(pictures, pixels.astype(int).tolist(), strict=True)
    ]
    return flip(torch.cat(crops).permute(0, 2, 3, 1), flips)


def crop_with_grid(images: torch.Tensor, boxes: np.ndarray, flips: np.ndarray, size: int) -> torch.Tensor:
    """Crop all images with one kernel, which suits a GPU."""
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size
    across = np.where(flips[:, None], 1 - steps, steps)
    x = boxes[:, :1] + boxes[:, 2:3] * across
    y = boxes[:, 1:2] + boxes[:, 3:] * steps
    xs, ys = to_device(torch.from_numpy((2 * np.stack([x, y]) - 1).astype(np.float32)), str(images.device))
    grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), dim=3)
    source = images.permute(0, 3, 1, 2).float()
    pixels = functional.grid_sample(source, grid, padding_mode="border", align_corners=False)
    return pixels.permute(0, 2, 3, 1)


def normalise(
    images: torch.Tensor, mean: Sequence[float], std: Sequence[float], bgr: bool = False
) -> torch.Tensor:
    """Turn pixels (sample, row, column, RGB; up to 255) into a model's input in channels_last."""
    if bgr:
        images = images.flip(3)
    count, height, width, _ = images.shape
    # Repeated along a row: broadcasting over three colours alone is not vectorised.
    colours = [[1 / (255 * s) for s in std], [-m / s for m, s in zip(mean, std, strict=True)]]
    scale, shift = to_device(torch.tensor(colours).repeat(1, width), str(images.device))
    rows = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True).view(count, height, -1)
    return rows.mul_(scale).add_(shift).view(count, height, width, 3).permute(0, 3, 1, 2)
