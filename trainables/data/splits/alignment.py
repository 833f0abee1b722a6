"""Finds each thumbnail's closest matches, allowing for turns, flips, crops, shifts and brightness.

Rough descriptors name a few candidates for each picture. Each such pair is then laid one on the other, first
by trying many poses and then by Lucas-Kanade steps, and what is left of their difference is the distance.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from thawtune.trainables.data.splits.neighbours import neighbourhoods

SIDE = 32  # of a thumbnail
_BY_LAYOUT = 4
_BY_PALETTE = 2  # candidates for each picture
_LEAF = 2048
_TREES = 3
_CHUNK = 512  # pictures or pairs at a time
_MAX_THREADS = 16
# A pose is tried on a grid with this many points on each side.
_POSE_POINTS = 8
_WORTH_REFINING = 0.7  # the correlation in the best pose
_STEPS = 5
_MIN_OVERLAP = 0.5
# A picture with a lower standard deviation, on a scale to 255, is flat and matches nothing.
_MIN_DETAIL = 0.5


class Descriptors(NamedTuple):
    """What is kept of each thumbnail."""

    layouts: torch.Tensor
    palettes: torch.Tensor
    greys: torch.Tensor

    @classmethod
    def of(cls, thumbnails: np.ndarray) -> "Descriptors":
        def describe(start: int) -> tuple[torch.Tensor, ...]:
            pictures = _pictures(thumbnails[start : start + _CHUNK])
            return (
                _layout(pictures),
                _palette(pictures),
                pictures.float().mean(1, keepdim=True).round().byte(),
            )

        with _threads() as pool:
            return cls(
                *map(torch.cat, zip(*pool.map(describe, range(0, len(thumbnails), _CHUNK)), strict=True))
            )

    def take(self, rows: np.ndarray) -> "Descriptors":
        return Descriptors(*(column[rows] for column in self))


@contextlib.contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    """Yield threads that each take whole chunks.

    PyTorch's own wait for each other in every small step, which takes several times as long while a sweep's
    workers are starting.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(min(threads, _MAX_THREADS)) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def pair_distances(first: Descriptors, second: Descriptors, pairs: np.ndarray) -> np.ndarray:
    """Return the distance of each pair of row numbers: 1 minus the correlation of their aligned detail."""

    def of_chunk(chunk: torch.Tensor) -> torch.Tensor:
        return _distances(first.greys[chunk[:, 0]].float(), second.greys[chunk[:, 1]].float())

    with _threads() as pool:
        return torch.cat(list(pool.map(of_chunk, torch.from_numpy(pairs).split(_CHUNK)))).numpy()


def closest_pairs(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of row numbers that may be alike, and their distances."""
    pictures = Descriptors.of(thumbnails)
    # Neighbours in the listing are often successive frames. Where they are not, their distance shows how
    # alike any two of these pictures are.
    successive = np.arange(len(thumbnails) - 1)[:, None] + [0, 1]
    with _threads():
        near = [*_nearest_by_layout(pictures.layouts), *_nearest_by_palette(pictures.palettes)]
    pairs = np.unique(np.sort(np.concatenate([successive, *near]), axis=1), axis=0)
    return pairs, pair_distances(pictures, pictures, pairs)


def candidates_among(pictures: Descriptors, others: Descriptors, times: int = 1) -> np.ndarray:
    """Return pairs of a row of `pictures` and a row of `others` that may be like it.

    Each picture gets so many `times` the usual number of candidates.
    """
    layouts = others.layouts.flatten(1).T
    pairs = []
    rows = np.arange(len(pictures.layouts))
    for own in np.array_split(rows, math.ceil(len(rows) * layouts.shape[1] / _LEAF**2)):
        each = (turned.flatten(1) @ layouts for turned in _turns_and_flips(pictures.layouts[own]))
        by_layout = functools.reduce(torch.maximum, each)
        by_palette = pictures.palettes[own] @ others.palettes.T
        for similarities, count in ((by_layout, _BY_LAYOUT), (by_palette, _BY_PALETTE)):
            nearest = similarities.topk(min(times * count, layouts.shape[1])).indices.numpy()
            pairs.append(np.stack([own.repeat(nearest.shape[1]), nearest.ravel()], axis=1))
    return np.unique(np.concatenate(pairs), axis=0)


def _pictures(thumbnails: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(thumbnails)).permute(0, 3, 1, 2)


@functools.cache
def _gaussian(sigma: float) -> torch.Tensor:
    places = torch.arange(SIDE)
    return functional.normalize(torch.exp(-((places[:, None] - places) ** 2) / (2 * sigma**2)), p=1)


def _blurred(pictures: torch.Tensor, sigma: float) -> torch.Tensor:
    return _gaussian(sigma) @ pictures @ _gaussian(sigma).T


def _unit(rows: torch.Tensor) -> torch.Tensor:
    return functional.normalize(rows - rows.mean(-1, keepdim=True), dim=-1)


def _turns_and_flips(pictures: torch.Tensor) -> list[torch.Tensor]:
    turned = [pictures.rot90(turns, (-2, -1)) for turns in range(4)]
    return turned + [picture.flip(-1) for picture in turned]


def _layout(pictures: torch.Tensor) -> torch.Tensor:
    """Return the colours of the middle, 6 x 6. A small turn or shift changes them little."""
    coarse = _blurred(pictures.float(), 2.0)[:, :, 6:27:4, 6:27:4]
    coarse = coarse - 0.7 * coarse.mean((2, 3), keepdim=True)
    return _unit(coarse.flatten(1)).view_as(coarse)


def _palette(pictures: torch.Tensor) -> torch.Tensor:
    """Return a histogram of the colours relative to the mean brightness, which no turn or shift changes."""
    pixels = pictures[:, :, 3:-3, 3:-3].float().flatten(2)
    pixels = pixels / pixels.mean((1, 2), keepdim=True).clamp(min=1)
    grey = pixels.mean(1)
    bins = (3 * grey).long().clamp(max=5)
    for channel in (0, 2):
        bins = 6 * bins + (3.5 + 10 * (pixels[:, channel] - grey)).long().clamp(0, 5)
    counts = torch.zeros(len(pixels), 6**3).scatter_add_(1, bins, torch.ones_like(grey))
    return functional.normalize(counts.sqrt())


def _nearest(ids: np.ndarray, similarities: torch.Tensor, count: int) -> np.ndarray:
    count = min(count, len(ids) - 1)
    others = similarities.fill_diagonal_(-2).topk(count).indices.numpy()
    return np.stack([ids.repeat(count), ids[others].ravel()], axis=1)


def nearest_in_place(pictures: Descriptors, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of row numbers whose detail is most alike without any aligning, and their distances."""
    greys = pictures.greys.float()
    detail = functional.normalize((_blurred(greys, 0.7) - _blurred(greys, 2.5)).flatten(1), dim=1)
    detail *= (greys.flatten(1).std(1) > _MIN_DETAIL)[:, None]
    similarities = detail @ detail.T
    pairs = np.unique(np.sort(_nearest(np.arange(len(detail)), similarities, count), axis=1), axis=0)
    return pairs, 1 - similarities.numpy()[pairs[:, 0], pairs[:, 1]]


def leaves_by_layout(layouts: torch.Tensor, trees: int) -> Iterator[np.ndarray]:
    """Yield sets of row numbers that are few enough to compare every pair, and in which copies meet."""

    def symmetrised(directions: torch.Tensor) -> torch.Tensor:
        return torch.stack(_turns_and_flips(directions.view(-1, *layouts.shape[1:]))).sum(0).flatten(1)

    return neighbourhoods(layouts.flatten(1).numpy(), _LEAF, trees, symmetrised)


def _nearest_by_layout(layouts: torch.Tensor) -> list[np.ndarray]:
    pairs = []
    for ids in leaves_by_layout(layouts, _TREES):
        own = layouts[ids]
        each = (own.flatten(1) @ other.flatten(1).T for other in _turns_and_flips(own))
        pairs.append(_nearest(ids, functools.reduce(torch.maximum, each), _BY_LAYOUT))
    return pairs


def _nearest_by_palette(palettes: torch.Tensor) -> list[np.ndarray]:
    leaves = neighbourhoods(palettes.numpy(), _LEAF, _TREES)
    return [_nearest(ids, palettes[ids] @ palettes[ids].T, _BY_PALETTE) for ids in leaves]


def _points(count: int, reach: float) -> torch.Tensor:
    """Return a square grid as rows of x, y and 1. The picture goes from -1 to 1."""
    y, x = torch.meshgrid(*[torch.linspace(-reach, reach, count)] * 2, indexing="ij")
    return torch.stack([x.flatten(), y.flatten(), torch.ones(count**2)], dim=1)


def _sampled(pictures: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Sample pictures (picture, channel, row, column) at places (picture, point, xy)."""
    return functional.grid_sample(pictures, places[:, None], padding_mode="border", align_corners=False)[
        :, :, 0
    ]


@functools.cache
def _poses() -> tuple[torch.Tensor, torch.Tensor]:
    """Affine maps, and the matrix that takes a half-size picture to its points under each of them."""
    maps = []
    shifts = (-0.2, 0.0, 0.2)
    for degrees, scale, x, y in itertools.product((-15, 0, 15), (0.8, 1.0, 1.25), shifts, shifts):
        cos = scale * math.cos(math.radians(degrees))
        sin = scale * math.sin(math.radians(degrees))
        maps.append([[cos, -sin, x], [sin, cos, y]])
    poses = torch.tensor(maps)
    places = (_points(_POSE_POINTS, 0.65) @ poses.mT).view(1, -1, 2)
    pixels = torch.eye((SIDE // 2) ** 2).view(1, -1, SIDE // 2, SIDE // 2)
    return poses, _sampled(pixels, places)[0]


def _best_pose(fixed: torch.Tensor, moving: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the best pose's correlation, its index in `_turns_and_flips` of `fixed`, and its map."""
    poses, matrix = _poses()
    places = _points(_POSE_POINTS, 0.65)[:, :2].expand(len(fixed), -1, -1)
    grid = _sampled(fixed, places).view(-1, _POSE_POINTS, _POSE_POINTS)
    targets = _unit(torch.stack(_turns_and_flips(grid), dim=1).flatten(2))
    posed = (functional.avg_pool2d(moving, 2).flatten(1) @ matrix).view(len(moving), len(poses), -1)
    correlations, best = (targets @ _unit(posed).mT).flatten(1).max(1)
    return correlations, best // len(poses), poses[best % len(poses)]


def _refined(fixed: torch.Tensor, moving: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    """Return the maps after some Gauss-Newton steps."""
    points = _points(SIDE // 2, 0.85)
    target = _sampled(fixed, points[:, :2].expand(len(fixed), -1, -1))[:, 0]
    down, across = torch.gradient(moving, spacing=2 / SIDE, dim=(2, 3))
    with_slopes = torch.cat([moving, across, down], dim=1)
    for _ in range(_STEPS):
        places = points @ maps.mT
        inside = (places.abs() < 0.95).all(2, keepdim=True)
        values, across, down = _sampled(with_slopes, places).unsqueeze(3).unbind(1)
        # The last two columns let brightness and contrast differ.
        columns = [across * points, down * points, target[:, :, None], torch.ones_like(values)]
        jacobian = torch.cat(columns, dim=2) * inside
        normal = jacobian.mT @ jacobian
        normal = normal + torch.diag_embed(1e-3 * normal.diagonal(dim1=1, dim2=2) + 1e-3)
        step = torch.linalg.solve(normal, jacobian.mT @ values)[:, :6]
        maps = maps - step.view(-1, 2, 3).clamp(-0.15, 0.15)
    return maps


def _aligned_distances(fixed: torch.Tensor, moving: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    points = _points(SIDE, 1 - 1 / SIDE)
    places = points @ maps.mT
    inside = ((places.abs() < 0.95).all(2) & (points[:, :2].abs() < 0.95).all(1)).float().view_as(fixed)
    warped = _sampled(moving, places).view_as(fixed)

    def detail(pictures: torch.Tensor) -> torch.Tensor:
        """Within the overlap alone, so that its edge adds none."""
        fine, coarse = (_blurred(pictures * inside, s) / (_blurred(inside, s) + 1e-6) for s in (0.7, 2.5))
        return ((fine - coarse) * inside).flatten(1)

    one = detail(fixed)
    other = detail(warped)
    has_detail = torch.minimum(one.std(1), other.std(1)) > _MIN_DETAIL
    area = torch.linalg.det(maps[:, :, :2])
    overlap = inside.mean((1, 2, 3)) * torch.clamp(area, min=1)
    is_plausible = has_detail & (overlap >= _MIN_OVERLAP) & (area > 0.4) & (area < 2.5)
    return torch.where(is_plausible, 1 - functional.cosine_similarity(one, other), 1.0)


def _distances(fixed: torch.Tensor, moving: torch.Tensor) -> torch.Tensor:
    """Return the distance of each grey picture in `fixed` from its partner in `moving`."""
    soft_fixed, soft_moving = (_blurred(p, 1.5) - _blurred(p, 6.0) for p in (fixed, moving))
    correlations, turns, maps = _best_pose(soft_fixed, soft_moving)
    distances = torch.ones(len(fixed))
    if not len(kept := torch.nonzero(correlations >= _WORTH_REFINING)[:, 0]):
        return distances
    fixed = torch.stack(_turns_and_flips(fixed[kept]))[turns[kept], torch.arange(len(kept))]
    moving = moving[kept]
    maps = _refined(_blurred(fixed, 1.0), _blurred(moving, 1.0), maps[kept])
    distances[kept] = _aligned_distances(fixed, moving, maps)
    return distances
