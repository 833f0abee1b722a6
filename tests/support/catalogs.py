"""Builds catalogs and reads their pixels."""

import numpy as np

from thawtune import Data
from thawtune.trainables.data.catalog import build_catalog
from thawtune.trainables.data.sources.lister import list_data


def catalog_of(path=None, seed=0, **keys):
    data = Data(**{"path": path, "image_size": 16} | keys)
    return build_catalog(list_data(data), data, seed)


def pixels(catalog, split):
    """Every readable image of a split, in the order of the ids."""
    batches = np.array_split(np.arange(len(catalog.splits[split])), 2)
    return np.concatenate([part.images for part in catalog.open(split, 1).read(batches)]).astype(int)


def assert_same_samples(first, second, tolerance=0):
    assert (first.classes, list(first.splits)) == (second.classes, list(second.splits))
    for split in first.splits:
        assert first.splits[split].labels.tolist() == second.splits[split].labels.tolist()
        assert np.abs(pixels(first, split) - pixels(second, split)).mean(axis=(1, 2, 3)).max() <= tolerance
