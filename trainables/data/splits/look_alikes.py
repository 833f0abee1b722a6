"""Finds images of one class that probably show the same thing, where `similarity` is not sure enough.

Two years of one place differ too much for that search, and so do altered copies of tiny images. A wrong guess
here drops no image, but it makes a held-out score too low. So likely pairs count only where clear pairs are
so common that the data is evidently made of relatives. Each distance is measured against that of the two
images' tenth neighbours, as in Lowe's ratio test.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thawtune.trainables.data.splits import alignment
from thawtune.trainables.data.splits.alignment import Descriptors

_NEIGHBOURS = 10
# In a class with fewer images, the usual distance between two images is not known.
_FEWEST = 6
# Times the usual number of candidates for aligning: to see whether look-alikes are common, and to find all.
_CANDIDATES_TO_TRY = 3
_CANDIDATES_TO_FIND = 8
# Distances below these count as equal, in place and aligned. Plain pictures differ by little more.
_NOISE = (0.12, 0.005)
_COMMON = 0.1  # the share of the images that have a clear look-alike. Handwritten digits reach 0.07.
# Fewer images than this may have a clear look-alike by chance, in a small set of plain pictures.
_BY_CHANCE = 12
_RANDOM_PAIRS = 100
# If two random images are closer than this after alignment, all images show much the same.
_FIXED_CAMERA = 0.4
# This many images are tried first, to see whether the search is worth its time.
_TRIED = 150
# The images that are tried first, and their neighbours, come from this many images.
_SEARCHED_FIRST = 2000
# The search is skipped unless over this share of the tried images have a clear look-alike.
_RARE = 0.06
_MAX_GROUP = 12
_USUAL_GROUPS = 0.9  # a quantile of their sizes


class _Bounds(NamedTuple):
    ratio: float
    distance: float

    def hold(self, ratios: np.ndarray, distances: np.ndarray) -> np.ndarray:
        return np.asarray((ratios < self.ratio) & (distances < self.distance))


# In place, and aligned.
_CLEAR = (_Bounds(0.3, 0.6), _Bounds(0.1, 0.03))
_LIKELY = (_Bounds(0.65, 0.6), _Bounds(0.4, 0.15))


class Link(NamedTuple):
    first: int
    second: int
    most_images: int  # in a group that it may make, so that a smooth series of images is not chained into one


class _Found(NamedTuple):
    ratio: float
    is_clear: bool
    first: int
    second: int


def _ratios(pairs: np.ndarray, distances: np.ndarray, images: int, noise: float) -> np.ndarray:
    """Return each pair's distance over the usual distance of its two images from others."""
    neighbours = min(_NEIGHBOURS, images // 2)
    ends = pairs.ravel()
    by_end = np.lexsort((distances.repeat(2), ends))
    counts = np.bincount(ends, minlength=images)
    usual = distances.repeat(2)[by_end][np.cumsum(counts) - counts + np.minimum(counts, neighbours) - 1]
    usual = np.maximum(usual, noise)
    return np.asarray(np.maximum(distances, noise) / np.sqrt(usual[pairs].prod(1)))


def _found_among(pictures: Descriptors, rows: np.ndarray) -> Iterator[_Found]:
    """`rows` has the number by which each of these pictures is known outside."""
    in_place = alignment.nearest_in_place(pictures, _NEIGHBOURS)
    candidates = alignment.candidates_among(pictures, pictures, _CANDIDATES_TO_FIND)
    pairs = np.concatenate([in_place[0], candidates])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    aligned = pairs, alignment.pair_distances(pictures, pictures, pairs)
    for (pairs, distances), noise, clear, likely in zip(
        (in_place, aligned), _NOISE, _CLEAR, _LIKELY, strict=True
    ):
        ratios = _ratios(pairs, distances, len(rows), noise)
        is_clear = clear.hold(ratios, distances)
        for place in np.flatnonzero(likely.hold(ratios, distances)):
            first, second = rows[pairs[place]].tolist()
            yield _Found(float(ratios[place]), bool(is_clear[place]), first, second)


def _leaves(thumbnails: np.ndarray, classes: list[list[int]]) -> Iterator[tuple[Descriptors, np.ndarray]]:
    for place in np.random.default_rng(0).permutation(len(classes)):
        rows = np.array(classes[place])
        if len(rows) >= _FEWEST:
            pictures = Descriptors.of(thumbnails[rows])
            for leaf in alignment.leaves_by_layout(pictures.layouts, trees=1):
                yield pictures.take(leaf), rows[leaf]


def _are_all_alike(thumbnails: np.ndarray, rows: np.ndarray) -> bool:
    """Two parts on a belt may look the same without being related."""
    drawn = np.random.default_rng(0).permutation(rows)[:_RANDOM_PAIRS]
    pictures = Descriptors.of(thumbnails[drawn])
    pairs = np.arange(len(drawn) - 1)[:, None] + [0, 1]
    return bool(np.median(alignment.pair_distances(pictures, pictures, pairs)) < _FIXED_CAMERA)


def _may_be_common(thumbnails: np.ndarray, classes: list[list[int]]) -> bool:
    """Return False if few images of a sample can have a clear look-alike. Most data needs no more search."""
    step = max(1, min(sum(map(len, classes)), _SEARCHED_FIRST) // _TRIED)
    searched = 0
    outcomes = []
    for pictures, rows in _leaves(thumbnails, classes):
        pairs, distances = alignment.nearest_in_place(pictures, _NEIGHBOURS)
        ratios = _ratios(pairs, distances, len(rows), _NOISE[0])
        tried = np.arange(0, len(rows), step)
        has_one = np.isin(tried, pairs[_CLEAR[0].hold(ratios, distances)])
        places, others = alignment.candidates_among(pictures.take(tried), pictures, _CANDIDATES_TO_TRY).T
        distances = alignment.pair_distances(pictures, pictures, np.stack([tried[places], others], axis=1))
        has_one[places[(distances < _CLEAR[1].distance) & (tried[places] != others)]] = True
        outcomes += has_one.tolist()
        searched += len(rows)
        if searched >= _SEARCHED_FIRST:
            break
    return sum(outcomes) > _RARE * len(outcomes)


def _largest_usual_group(clear: list[_Found], images: int) -> int:
    """Return the size of the groups that clear pairs make, apart from the few largest."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.array([(one.first, one.second) for one in clear]).T
    numbers = connected_components(coo_array((np.ones(len(clear)), tuple(ends)), (images, images)), False)[1]
    return int(np.quantile(np.bincount(numbers)[numbers[np.unique(ends)]], _USUAL_GROUPS))


def look_alike_links(thumbnails: np.ndarray, classes: list[list[int]]) -> list[Link]:
    """Return pairs of rows of `thumbnails`, the closest first. `classes` has the rows of each class."""
    if not _may_be_common(thumbnails, classes) or _are_all_alike(thumbnails, np.concatenate(classes)):
        return []
    found = sorted(one for leaf in _leaves(thumbnails, classes) for one in _found_among(*leaf))
    clear = [one for one in found if one.is_clear]
    with_clear = {row for one in clear for row in (one.first, one.second)}
    if len(with_clear) < max(_BY_CHANCE, _COMMON * sum(map(len, classes))):
        return []
    # Likely pairs may join two whole groups by mistake, and still leave room to complete one.
    usual = min(_MAX_GROUP, 2 * _largest_usual_group(clear, len(thumbnails)))
    return [Link(one.first, one.second, _MAX_GROUP if one.is_clear else usual) for one in found]
