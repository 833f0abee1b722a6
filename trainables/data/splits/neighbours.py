"""Divides many vectors into parts in which close ones meet, so that not every pair has to be compared."""

from collections.abc import Callable, Iterator

import numpy as np
import torch


def neighbourhoods(
    vectors: np.ndarray,
    size: int,
    trees: int,
    symmetrised: Callable[[torch.Tensor], torch.Tensor] | None = None,
) -> Iterator[np.ndarray]:
    """Yield the leaves of random projection trees, as arrays of at most `size` row numbers.

    `symmetrised` changes the directions so that, say, a picture and its mirror image fall on the same side.
    """
    if len(vectors) <= size:
        yield np.arange(len(vectors))
        return
    depth = int(np.ceil(np.log2(len(vectors) / size)))
    rng = np.random.default_rng(0)
    directions = torch.from_numpy(rng.standard_normal((trees * depth, vectors.shape[1]), np.float32))
    if symmetrised is not None:
        directions = symmetrised(directions)
    projected = torch.cat([chunk.float() @ directions.T for chunk in torch.from_numpy(vectors).split(size)])
    for tree in projected.numpy().T.reshape(trees, depth, -1):
        leaves = [np.arange(len(vectors))]
        for heights in tree:
            leaves = [half for ids in leaves for half in np.array_split(ids[np.argsort(heights[ids])], 2)]
        yield from leaves
