"""Weighs a split's images back to the data that it was drawn from.

A sample and a held-out split both keep some images of every class, however rare. Unweighted, a score would
be that of data in which rare classes are common.
"""

from collections import Counter

import numpy as np

from thawtune.spaces.data_version import DataVersion
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.problems.problem import Problem

_NEGLIGIBLE = 0.02  # the share of a split's images that are more than their classes' due


def _whole_counts(listing: Listing, problem: Problem, sources: set[str]) -> np.ndarray:
    """Return the images of each stratum in these given splits, with those that a sample has left out."""
    kinds = Counter((entry.split, entry.label) for entry in listing.entries if entry.split in sources)
    counts = [n * listing.stands_for.get(split, {}).get(label, 1) for (split, label), n in kinds.items()]
    return np.bincount(problem.strata(problem.encode([label for _, label in kinds])), counts)


def weights_of(split: Split, listing: Listing, problem: Problem) -> np.ndarray | None:
    """Return a weight for each sample, with a mean of 1. None if the split is in proportion as it is."""
    if listing.rules < DataVersion.V4 or problem.task == "regression":  # which has no rare stratum
        return None
    sources = {entry.split for entry in split.entries}
    whole = _whole_counts(listing, problem, sources)
    counts = np.bincount(split.strata, minlength=len(whole))
    whole = whole * (counts > 0)
    due = whole * len(split) / whole.sum()
    excess = np.maximum(counts - due, 0)
    if sources.isdisjoint(listing.stands_for):
        excess = excess[due < 0.5]  # the rest is rounding, which favours no kind of class
    if excess.sum() <= _NEGLIGIBLE * len(split):
        return None
    return np.asarray(due[split.strata] / counts[split.strata])
