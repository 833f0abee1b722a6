"""Which classes a model takes for which, from its stored scores."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from thawtune.trainables.problems.class_scores import ClassScores


class Confusion(NamedTuple):
    true: int
    predicted: int
    samples: list[int]  # their ids, the highest loss first


def confusions(scores: ClassScores) -> list[Confusion]:
    """Return the confused pairs of classes, the most frequent first.

    Among equals, the highest loss is first.
    """
    wrong = np.flatnonzero(scores.labels != scores.predicted)
    worst = scores.take(wrong[np.argsort(-scores.loss[wrong], kind="stable")])
    by_pair = defaultdict(list)
    for sample, *pair in zip(
        worst.ids.tolist(), worst.labels.tolist(), worst.predicted.tolist(), strict=True
    ):
        by_pair[tuple(pair)].append(sample)
    found = (Confusion(true, predicted, samples) for (true, predicted), samples in by_pair.items())
    return sorted(found, key=lambda confusion: -len(confusion.samples))
