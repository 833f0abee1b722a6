"""How much a score, or one model's lead over another, would vary with other images."""

import math
from collections.abc import Callable

import numpy as np

from thawtune.trainables.problems.independence import (
    ENOUGH_GROUPS,
    RULE_OF_THREE,
    errors_for_95,
    independent_count,
)
from thawtune.trainables.problems.scores import Scores

Z_95 = 1.96  # standard errors on each side of a 95% interval
CLEAR_LEAD = 1.645  # in standard errors: chance gives such a lead one time in twenty
_RESAMPLES = 400


def sampling_error(metric: str, scores: Scores | None, rival: Scores | None = None) -> float | None:
    """Return the 95% margin of a model's metric, or of its lead over a rival, by resampling the images."""
    if scores is None or metric not in scores.higher_is_better:
        return None
    if rival is not None and len(rival.ids) != len(scores.ids):
        return None
    ours = scores.for_metrics()
    theirs = None if rival is None else rival.for_metrics()

    def value(draw: np.ndarray) -> float:
        return ours.take(draw).metric(metric) - (theirs.take(draw).metric(metric) if theirs else 0)

    margin = resampled_margin(value, scores)
    lowest, highest = scores.bounds(metric)
    if (lowest, highest) == (0, 1) and (rival is None or 2 * scores.independent_count <= len(scores.ids)):
        margin = max(margin, RULE_OF_THREE / scores.independent_count)  # for kinds of image that none shows
    return margin if scores.groups is None and rival is not None else min(highest - lowest, margin)


def resampled_margin(value: Callable[[np.ndarray], float], scores: Scores) -> float:
    """Return the 95% margin of any figure that `value` computes from some places in these scores."""
    rng = np.random.default_rng(0)
    size = len(scores.ids)
    margin = Z_95 * float(np.std([value(rng.integers(size, size=size)) for _ in range(_RESAMPLES)]))
    return margin if scores.groups is None else _margin_of_groups(value, scores.groups, margin)


def _margin_of_groups(value: Callable[[np.ndarray], float], groups: np.ndarray, of_images: float) -> float:
    """Resample whole groups. A hundred frames of two recordings tell little more than two images."""
    numbers = np.unique(groups, return_inverse=True)[1]
    count = int(numbers.max()) + 1
    rng = np.random.default_rng(0)
    values = []
    for _ in range(_RESAMPLES):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        values.append(value(np.repeat(np.arange(len(groups)), times[numbers])))
    # A few groups may agree by chance, so each of them counts as one image at most.
    least = of_images * math.sqrt(len(groups) / count) if count < ENOUGH_GROUPS else of_images
    return max(least, errors_for_95(independent_count(len(groups), groups)) * float(np.std(values)))
