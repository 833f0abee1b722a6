"""Calibrates each tag's probability, and chooses the one from which the tag is given."""

import math

import numpy as np

from thawtune.trainables.problems.calibration import Threshold, calibration_error, find_threshold
from thawtune.trainables.problems.independence import independent_count
from thawtune.trainables.problems.scaling import Scaling, platt_scaling
from thawtune.trainables.problems.tag_scores import tag_losses

_CLEAR_GAIN = 3.0  # in log likelihood, which two free parameters gain by chance one time in twenty
# With fewer unrelated images that have a tag, the tag's best F1 says nothing.
_FEW = 5


def safe_scaling(
    logits: np.ndarray, labels: np.ndarray, drift: float, groups: np.ndarray | None = None
) -> Scaling:
    """Return Platt's scaling for the tags where it gains more than noise would. The others stay as they are.

    `drift` is how far a factor's logarithm may be off for the model that will use it. A tag whose factor and
    offset are both within that stays too.
    """
    fitted = platt_scaling(logits, labels, 1.0)
    gains = (tag_losses(labels, logits) - tag_losses(labels, fitted.of(logits))).sum(0)
    gains *= independent_count(len(labels), groups) / len(labels)
    factors = []
    offsets = []
    for factor, offset, gain in zip(*fitted, gains, strict=True):
        is_clear = gain > _CLEAR_GAIN and max(abs(math.log(factor)), abs(offset)) > drift
        factors.append(round(factor, 4) if is_clear else 1.0)
        offsets.append(round(offset, 4) if is_clear else 0.0)
    return Scaling(tuple(factors), tuple(offsets))


def f1_threshold(probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Return the probability from which giving a tag has the best F1.

    For calibrated probabilities that is half of the best F1 (Lipton, Elkan and Naryanaswamy, 2014). It varies
    far less with the images than the place of the best F1 does.
    """
    known = ~np.isnan(labels)
    ranked = labels[known][np.argsort(-probabilities[known], kind="stable")]
    if independent_count(int(ranked.sum()), None if groups is None else groups[labels == 1]) < _FEW:
        return 0.5
    given = np.arange(1, len(ranked) + 1)
    best_f1 = np.max(2 * np.cumsum(ranked) / (given + ranked.sum()))
    return round(float(best_f1) / 2, 4)


def sure_tags_threshold(
    probabilities: np.ndarray, labels: np.ndarray, precision: float, groups: np.ndarray | None
) -> Threshold:
    """Return the probability above which any tag is right often enough. One image's tags are related."""
    images, tags = np.nonzero(~np.isnan(labels))
    related = images if groups is None else groups[images]
    return find_threshold(probabilities[images, tags], labels[images, tags] == 1, precision, related)


def tags_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean of the tags' calibration errors."""
    errors = []
    for own_probabilities, own_labels in zip(probabilities.T, labels.T, strict=True):
        known = ~np.isnan(own_labels)
        if known.any():
            errors.append(calibration_error(own_probabilities[known], own_labels[known] == 1))
    return float(np.mean(errors))
