"""Finds images that show the same scene, going by their features, so that they are held out together.

Two years of one place differ too much in their pixels to be grouped for the split. Yet a head that has seen
one of them recalls the other's label, and would be chosen for recalling.
"""

from collections.abc import Sequence

import numpy as np
import torch

from thawtune.trainables.heads.kernel_head import join

_BACKGROUND = 10  # the neighbour whose distance is the usual one between different scenes
_RATIO = 0.7  # of that, below which two images show the same one, as in Lowe's ratio test
_MAX_GROUP = 8  # so that a smooth series of images is not chained into one


def joined_with_look_alikes(groups: np.ndarray, features: Sequence[torch.Tensor]) -> np.ndarray:
    """Return group numbers in which look-alikes share one. Each number is one that was given."""
    if len(groups) < 5 * _BACKGROUND:
        return groups
    units = join(features, [values.mean(0) for values in features])
    distances = (1 - units @ units.T).fill_diagonal_(torch.inf).cpu().numpy()
    usual = np.partition(distances, _BACKGROUND, axis=1)[:, _BACKGROUND]
    firsts, seconds = np.nonzero(np.triu(distances < _RATIO * np.minimum.outer(usual, usual)))
    joined = groups.copy()
    for pair in np.argsort(distances[firsts, seconds], kind="stable"):
        members = np.isin(joined, joined[[firsts[pair], seconds[pair]]])
        if members.sum() <= _MAX_GROUP:
            joined[members] = joined[firsts[pair]]
    return joined
