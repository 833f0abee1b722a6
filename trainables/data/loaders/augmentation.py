"""Augments and normalises whole batches, on the device that trains."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from thawtune.trainables.backend.transfers import to_device

CROP_AREA = (0.35, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)


def draws(seed: int, epoch: int, samples: int) -> np.ndarray:
    """Return five uniform numbers for each sample id. They decide its flip and its crop in this epoch."""
    return np.random.default_rng([seed, epoch, 1]).random((samples, 5), dtype=np.float32)


def is_flipped(drawn: np.ndarray) -> np.ndarray:
    return drawn[:, 0] < 0.5


def flip(images: torch.Tensor, which: np.ndarray) -> torch.Tensor:
    """Flip some images of a uint8 batch horizontally, in place."""
    chosen = to_device(torch.from_numpy(np.flatnonzero(which)), str(images.device))
    images[chosen] = images[chosen].flip(2)
    return images


def crop_boxes(drawn: np.ndarray, aspects: np.ndarray) -> np.ndarray:
    """Left, top, width and height of each random crop, as shares of the picture."""
    area = CROP_AREA[0] + drawn[:, 1] * (CROP_AREA[1] - CROP_AREA[0])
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
