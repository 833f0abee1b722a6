"""A quick audit from the features that a probe has computed anyway."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thawtune.trainables.audit.duplicates import find_duplicates, outlines
from thawtune.trainables.audit.findings import Findings
from thawtune.trainables.audit.label_doubts import doubted_labels
from thawtune.trainables.data.loaders.split import Reader
from thawtune.trainables.problems.problem import Problem

_MOST = 1500
_BATCH = 64  # of each split


class SplitFeatures(NamedTuple):
    reader: Reader
    ids: np.ndarray
    features: np.ndarray


def quick_audit(problem: Problem, splits: Sequence[SplitFeatures]) -> Findings:
    """Audit the training and the validation images, which are given in that order."""
    features = []
    drawn = []
    labels = []
    sides = []
    names = []
    for side, (reader, ids, rows) in enumerate(splits):
        step = -(-len(ids) // _MOST)
        ids = ids[::step]
        rows = rows[::step]
        drawn += [
            outlines(pixels.images) for pixels in reader.read(np.split(ids, range(_BATCH, len(ids), _BATCH)))
        ]
        features.append(rows)
        labels.append(reader.split.labels[ids])
        sides += [side] * len(ids)
        names += [reader.split.entry(sample).shown for sample in ids]
    whole = np.concatenate(features)
    suspects = [doubt for doubt in doubted_labels(problem, whole, np.concatenate(labels)) if doubt.is_likely]
    copies = find_duplicates(whole, np.concatenate(drawn), lambda groups: -np.array(sides))
    return Findings(
        images=len(whole),
        suspect_labels=len(suspects),
        most_suspect=names[suspects[0].image] if suspects else None,
        near_duplicates=len(copies),
        across_splits=sum(sides[copy.image] != sides[copy.original] for copy in copies),
    )
