"""Makes probabilities mean what they say, and finds the one above which predictions can be relied on."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel

from thawtune.spaces.errors import InputError
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.independence import running_independent_counts

_BINS = 15
_TEMPERATURES = (0.05, 20.0)
_DOUBT = 0.05  # the chance, at one threshold, that the precision on new images is below what is wanted
_DECIMALS = 4
_CLEAR_GAIN = 1.92  # in log likelihood, which one free parameter gains by chance one time in twenty


class Threshold(BaseModel, frozen=True):
    precision: float
    probability: float | None  # None if these images show that precision nowhere
    coverage: float = 0.0  # the share of the images at or above it

    @property
    def sentence(self) -> str:
        wanted = f"{100 * self.precision:g}%"
        if self.probability is None:
            return (
                f"No threshold was found for {wanted} right: too few unrelated images, or too many mistakes."
            )
        return (
            f"At a probability of {self.probability:.{_DECIMALS}f} or more, an estimated {wanted} or more of "
            f"the predictions are right. That covers {self.coverage:.0%} of the images."
        )

    @property
    def sentence_for_tags(self) -> str:
        if self.probability is None:
            return self.sentence
        return (
            f"At a probability of {self.probability:.{_DECIMALS}f} or more, an estimated "
            f"{100 * self.precision:g}% or more of the tags are right."
        )


class Calibration(BaseModel, frozen=True):
    temperature: float
    images: int
    error_before: float
    error_after: float
    threshold: Threshold

    def sentence(self, images: str) -> str:
        """Describe the calibration. `images` says what it was measured on."""
        if self.temperature == 1:
            return (
                f"Its probabilities are left as they were trained. Their calibration error is "
                f"{self.error_before:.4f}, on {self.images:,} {images}."
            )
        return (
            f"A temperature of {self.temperature:.2f} takes the calibration error from "
            f"{self.error_before:.4f} to {self.error_after:.4f}, on {self.images:,} {images}."
        )


def parsed_share(given: Any) -> float:
    """Parse a share such as 0.95 or "95%". Anything else gives NaN."""
    text = str(given).strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def wanted_precision(given: Any) -> float:
    value = parsed_share(given)
    if not 0 < value < 1:
        raise InputError(f"precision: give a share between 0 and 1, such as 0.95 or 95%; got {given}.")
    return value


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the expected gap between the predicted class's probability and the share of right answers."""
    from sklearn.calibration import calibration_curve

    observed, said = calibration_curve(right.astype(int), confidence, pos_label=1, n_bins=_BINS)
    counts = np.bincount(np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], confidence))
    return float(np.average(abs(observed - said), weights=counts[counts > 0]))


def find_threshold(
    confidence: np.ndarray, right: np.ndarray, precision: float, groups: np.ndarray | None = None
) -> Threshold:
    """Return the lowest probability above which the precision's Clopper-Pearson bound is high enough.

    The bound counts `groups`, as the answers within one may all be wrong together.
    """
    from scipy.stats import beta

    levels, places = np.unique(-np.floor(confidence * 10**_DECIMALS), return_inverse=True)
    taken = np.cumsum(np.bincount(places))
    cases = taken
    if groups is not None:
        cases = running_independent_counts(groups[np.argsort(places, kind="stable")])[taken - 1]
    hits = np.cumsum(np.bincount(places, right)) * (cases / taken)
    holding = np.flatnonzero((hits > 0) & (beta.ppf(_DOUBT, hits, cases - hits + 1) >= precision))
    if not len(holding):
        return Threshold(precision=precision, probability=None, coverage=0.0)
    probability = -levels[holding[-1]] / 10**_DECIMALS
    coverage = taken[holding[-1]] / len(right)
    return Threshold(precision=precision, probability=probability, coverage=coverage)


def _log_loss(scores: ClassScores, classes: int, temperature: float) -> float:
    """Counting one more image, on which the runner-up was right.

    Without that image, a model that made no mistake would be driven to certainty.
    """
    assert scores.ranked is not None
    own = scores.log_mass(classes) - scores.loss
    extra = 1 / (len(scores.ids) + 1)
    target = (1 - extra) * own.mean() + extra * scores.ranked[:, 1].mean(dtype=float)
    return float(scores.log_mass(classes, temperature).mean() - target / temperature)


def fitted_temperature(scores: ClassScores, classes: int) -> float:
    """Return the temperature with the least log loss."""
    from scipy.optimize import minimize_scalar

    def loss(logarithm: float) -> float:
        return _log_loss(scores, classes, math.exp(logarithm))

    return round(math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x), 4)


def safe_temperature(scores: ClassScores, classes: int, drift: float = 0.0) -> float:
    """Return the fitted temperature if it gains more than noise would, and otherwise 1.

    `drift` is how far its logarithm may be off for the model that will use it. It is taken off.
    """
    fitted = math.log(fitted_temperature(scores, classes))
    temperature = round(math.exp(math.copysign(max(0.0, abs(fitted) - drift), fitted)), 4)
    gain = scores.independent_count * (
        _log_loss(scores, classes, 1.0) - _log_loss(scores, classes, temperature)
    )
    before, after = (
        calibration_error(scores.confidence(classes, t), scores.right) for t in (1.0, temperature)
    )
    return temperature if gain > _CLEAR_GAIN and after < before else 1.0


def calibrate(
    scores: ClassScores, classes: int, precision: float, rescales: bool = True, drift: float = 0.0
) -> Calibration:
    temperature = safe_temperature(scores, classes, drift) if rescales else 1.0
    before, after = (scores.confidence(classes, value) for value in (1.0, temperature))
    return Calibration(
        temperature=temperature,
        images=len(scores.ids),
        error_before=calibration_error(before, scores.right),
        error_after=calibration_error(after, scores.right),
        threshold=find_threshold(after, scores.right, precision, scores.groups),
    )
