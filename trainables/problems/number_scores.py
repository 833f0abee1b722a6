"""A model's prediction of each numeric target of each image, and the metrics that follow from them."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thawtune.trainables.problems.scores import Scores

# A true value keeps this many digits when it is standardised and converted back.
EXACT_DIGITS = 14


def target_metric(name: str, true: np.ndarray, predicted: np.ndarray) -> float | None:
    """Return r2, mae or rmse of one target, or None if its known values do not define that."""
    known = ~np.isnan(true)
    if not known.any():
        return None
    errors = predicted[known] - true[known]
    if name == "mae":
        return float(np.abs(errors).mean())
    if name == "rmse":
        return math.sqrt(np.square(errors).mean())
    if np.ptp(true[known]) == 0:
        return None
    return float(1 - np.square(errors).mean() / true[known].var())


@dataclass(frozen=True, kw_only=True)
class NumberScores(Scores):
    """`labels` and `loss` are standardised. Each other metric is the mean of the targets' own."""

    task: ClassVar[str] = "regression"
    higher_is_better: ClassVar[dict[str, bool]] = {"r2": True, "mae": False, "rmse": False, "loss": False}
    default_metric: ClassVar[str] = "r2"

    # In the user's units.
    true: np.ndarray
    predicted: np.ndarray

    @classmethod
    def bounds(cls, metric: str) -> tuple[float, float]:
        return (-math.inf, 1.0) if metric == "r2" else (0.0, math.inf)

    @property
    def errors(self) -> np.ndarray:
        return self.loss

    def metric(self, name: str) -> float:
        if name == "loss":
            return float(self.loss.mean())
        by_target = [target_metric(name, *pair) for pair in zip(self.true.T, self.predicted.T, strict=True)]
        defined = [value for value in by_target if value is not None]
        return float(np.mean(defined)) if defined else 0.0


def number_text(value: float, spread: float, digits: int = 5) -> str:
    """`digits` are shown of a value near the size of `spread`, and more of one that is far larger."""
    if math.isfinite(value) and 0 < 10 * spread < abs(value):
        digits += math.floor(math.log10(abs(value) / spread))
    return f"{value:.{min(digits, 17)}g}"


def exact_text(value: float) -> str:
    """Return a true value as the user has written it."""
    return f"{value:.{EXACT_DIGITS}g}"
