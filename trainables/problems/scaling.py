"""A factor and an offset for each output of a model."""

from typing import NamedTuple

import numpy as np

RIDGE_SLOPE = 8.0  # the usual one from a ridge regression's outputs, which lie near 0 and 1, to logits
# If an offset is over this many times its factor, float32 keeps only four digits of the output.
_FAR_OFFSET = 1000
_NEWTON_STEPS = 25
_SETTLED = 1e-3  # the largest change of a logit in a step
# A slope is at least this many times the usual slope. A negative slope would reverse a tag's ranking.
_LEAST_SLOPE = 0.05


class Scaling(NamedTuple):
    factors: tuple[float, ...]
    offsets: tuple[float, ...]

    @property
    def needs_float64(self) -> bool:
        """Whether an offset is so large that adding it in float32 would round away an output's detail."""
        return any(abs(offset) > _FAR_OFFSET * abs(factor) for factor, offset in zip(*self, strict=True))

    def of(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs * np.array(self.factors) + np.array(self.offsets))

    def undone(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray((outputs - np.array(self.offsets)) / np.array(self.factors))


def platt_targets(labels: np.ndarray) -> np.ndarray:
    """Move 0 and 1 a little inwards, as Platt does, so that a model without mistakes is not made certain."""
    present = (labels == 1).sum(0)
    absent = (labels == 0).sum(0)
    return np.where(labels == 1, (present + 1) / (present + 2), 1 / (absent + 2))


def platt_scaling(outputs: np.ndarray, labels: np.ndarray, usual_slope: float) -> Scaling:
    """Fit a logistic curve from each tag's outputs to its labels, which are 1, 0 or NaN for unknown.

    A weak prior draws the slope to `usual_slope`, which decides where a tag has few images.
    """
    from scipy.special import expit, logit

    known = ~np.isnan(labels)
    targets = platt_targets(labels)
    outputs = outputs.astype(float)
    prior = 1 / usual_slope**2
    slopes = np.zeros(labels.shape[1])
    offsets = logit(((labels == 1).sum(0) + 0.5) / (known.sum(0) + 1))

    for _ in range(_NEWTON_STEPS):
        probabilities = expit(outputs * slopes + offsets)
        residuals = known * (probabilities - targets)
        curvatures = known * probabilities * (1 - probabilities)
        slope_gradient = (residuals * outputs).sum(0) + prior * (slopes - usual_slope)
        offset_gradient = residuals.sum(0)
        of_slope = (curvatures * outputs**2).sum(0) + prior
        of_both = (curvatures * outputs).sum(0)
        of_offset = curvatures.sum(0) + 0.1  # damped, for a tag whose images are all beyond doubt
        determinant = of_slope * of_offset - of_both**2
        wanted = slopes - (of_offset * slope_gradient - of_both * offset_gradient) / determinant
        slope_steps = np.maximum(wanted, _LEAST_SLOPE * usual_slope) - slopes
        offset_steps = -(offset_gradient + of_both * slope_steps) / of_offset
        slopes = slopes + slope_steps
        offsets = offsets + offset_steps
        if np.abs(outputs * slope_steps + offset_steps).max() < _SETTLED:
            break
    return Scaling(tuple(slopes.tolist()), tuple(offsets.tolist()))
