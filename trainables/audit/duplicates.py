"""Finds pictures that are far closer to one another than to their other neighbours.

No fixed distance would do: two handwritten letters can be more alike than a photograph and its copy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from thawtune.trainables.data.splits.neighbours import neighbourhoods

_SIDE = 32
_BLUR = 5
# An image's distances are measured against its distance to this nearest neighbour.
_NEIGHBOURS = 10
# Two images are copies if their distance is below this share of the distance to that neighbour.
_RATIO = 0.2
_MIN_SIMILARITY = 0.7
# Images this alike in outline and in features are copies, even where all their neighbours are copies too.
_ALIKE = (0.98, 0.9)
# Images whose features are this alike are copies, even if they have no outline.
_SAME_FEATURES = 0.9995
_LEAF = 4096
_TREES = 8


class Duplicate(NamedTuple):
    image: int
    original: int
    similarity: float


def outlines(pixels: np.ndarray) -> np.ndarray:
    """Return the coarse detail of each uint8 picture, as a unit vector. Resizing hardly changes it."""
    colours = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    grey = functional.adaptive_avg_pool2d(colours, _SIDE).contiguous().sum(1, keepdim=True)
    detail = grey - functional.avg_pool2d(grey, _BLUR, 1, _BLUR // 2, count_include_pad=False)
    return functional.normalize(detail.flatten(1), eps=1.0).half().numpy()


def _mirrored(outline: torch.Tensor) -> torch.Tensor:
    return outline.view(-1, _SIDE, _SIDE).flip(2).flatten(1)


def _neighbours(vectors: np.ndarray, are_outlines: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Close pairs, their similarities, and whether each stands out."""
    scales = np.full(len(vectors), np.inf)
    found = []
    symmetrised = (lambda rows: rows + _mirrored(rows)) if are_outlines else None
    for ids in neighbourhoods(vectors, _LEAF, _TREES, symmetrised):
        own = torch.from_numpy(vectors[ids]).float()
        similar = torch.maximum(own @ own.T, own @ _mirrored(own).T) if are_outlines else own @ own.T
        nearest = similar.fill_diagonal_(-1).topk(min(_NEIGHBOURS, len(ids) - 1))
        values = nearest.values.numpy()
        others = nearest.indices.numpy()
        scales[ids] = np.minimum(scales[ids], 1 - values[:, -1])
        rows, ranks = np.nonzero((values >= _ALIKE[1]) | (1 - values < _RATIO * (1 - values[:, -1:])))
        found.append((np.stack([ids[rows], ids[others[rows, ranks]]], 1), values[rows, ranks]))
    pairs, values = (np.concatenate(column) for column in zip(*found, strict=True))
    return pairs, values, (values >= _MIN_SIMILARITY) & (1 - values < _RATIO * scales[pairs].min(1))


def _similarities(vectors: np.ndarray, pairs: np.ndarray, are_outlines: bool) -> np.ndarray:
    parts = []
    for chunk in np.split(pairs, range(_LEAF, len(pairs), _LEAF)):
        one, other = (torch.from_numpy(vectors[ids]).float() for ids in chunk.T)
        plain = (one * other).sum(1)
        parts.append(torch.maximum(plain, (one * _mirrored(other)).sum(1)) if are_outlines else plain)
    return torch.cat(parts).numpy()


def find_duplicates(
    features: np.ndarray, outline: np.ndarray, ranks: Callable[[np.ndarray], np.ndarray]
) -> list[Duplicate]:
    """Return every copy but the original of each group. The original is the first with the lowest rank.

    `ranks` is given the number of each image's group.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if (count := len(features)) < 2:
        return []
    centre = torch.from_numpy(features.mean(0, np.float32))
    chunks = torch.from_numpy(features).split(_LEAF)
    units = torch.cat([functional.normalize(chunk - centre).half() for chunk in chunks]).numpy()
    drawn, alike, stands_out = _neighbours(outline, are_outlines=True)
    stands_out |= (alike >= _ALIKE[0]) & (_similarities(units, drawn, False) >= _ALIKE[1])
    meant, alike, is_close = _neighbours(units, are_outlines=False)
    pairs = np.concatenate([drawn[stands_out], meant[is_close | (alike >= _SAME_FEATURES)]])
    groups = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count)), False)[1]
    order = np.argsort(ranks(groups), kind="stable")
    originals = order[np.unique(groups[order], return_index=True)[1]][groups]
    pairs = np.stack([np.arange(count), originals], 1)[originals != np.arange(count)]
    similar = np.maximum(_similarities(outline, pairs, True), _similarities(units, pairs, False)).clip(max=1)
    found = map(Duplicate, *pairs.T.tolist(), similar.tolist())
    return sorted(found, key=lambda duplicate: -duplicate.similarity)
