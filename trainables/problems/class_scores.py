"""A classifier's logits for each image of a split, and the metrics that follow from them."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from thawtune.trainables.problems.scores import Scores

# An image's highest logits are kept with their classes. The others are pooled, to bound the size of a file.
_KEPT_LOGITS = 128
_KEPT_IN_FORMAT_2 = 16
_POOLS = 16


def _pool_sizes(classes: int, kept: int) -> np.ndarray:
    """Return how many classes each column of `ranked` stands for: 1 for the kept ones, then ever more."""
    pool_edges = np.geomspace(kept, max(classes, kept), _POOLS + 1).round().astype(int)
    edges = np.minimum([*range(kept), *pool_edges], classes)
    return np.diff(np.unique(edges))


@dataclass(frozen=True, kw_only=True)
class ClassScores(Scores):
    task: ClassVar[str] = "multiclass"
    higher_is_better: ClassVar[dict[str, bool]] = {
        "accuracy": True,
        "top5": True,
        "balanced_accuracy": True,
        "macro_f1": True,
        "loss": False,
    }
    default_metric: ClassVar[str] = "accuracy"
    rewards_guessing: ClassVar[tuple[str, ...]] = ("macro_f1",)

    predicted: np.ndarray
    in_top5: np.ndarray
    # The logits minus the highest, in falling order: first the kept ones, then the pools. Not in format 1.
    ranked: np.ndarray | None = None
    ranked_classes: np.ndarray | None = None  # the class of each kept logit. Not in formats 1 and 2.

    @classmethod
    def of(cls, ids: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> "ClassScores":
        classes = logits.shape[1]
        sizes = _pool_sizes(classes, _KEPT_LOGITS)
        with np.errstate(all="ignore"):
            shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
            own = np.take_along_axis(shifted, labels[:, None], axis=1)
            masses = np.exp(shifted)
            loss = np.log(masses.sum(axis=1)) - own[:, 0]
            order = np.argsort(-logits, axis=1)
            pools = np.add.reduceat(np.take_along_axis(masses, order, 1), np.cumsum(sizes) - sizes, axis=1)
            ranked = np.log(np.maximum(pools / sizes, 1e-300)).astype(np.float32)
        # Ties go to the lower index, as in argmax.
        ahead = (shifted > own) | ((shifted == own) & (np.arange(classes) < labels[:, None]))
        return cls(
            ids=ids,
            labels=labels,
            loss=loss,
            predicted=logits.argmax(axis=1),
            in_top5=ahead.sum(axis=1) < 5,
            ranked=ranked,
            ranked_classes=order[:, :_KEPT_LOGITS].astype(np.uint16),  # MAX_CLASSES fits
        )

    @property
    def right(self) -> np.ndarray:
        return np.asarray(self.predicted == self.labels)

    @property
    def errors(self) -> np.ndarray:
        return (~self.right).astype(int)

    def for_metrics(self) -> "ClassScores":
        return replace(self, ranked=None, ranked_classes=None)

    def _column_sizes(self, classes: int) -> np.ndarray:
        return _pool_sizes(classes, _KEPT_IN_FORMAT_2 if self.ranked_classes is None else _KEPT_LOGITS)

    def log_mass(self, classes: int, temperature: float = 1.0) -> np.ndarray:
        """Return the logarithm of the softmax's denominator, where the highest logit is 0."""
        assert self.ranked is not None
        masses = np.exp(self.ranked.astype(float) / temperature)
        return np.asarray(np.log(masses @ self._column_sizes(classes)))

    def confidence(self, classes: int, temperature: float = 1.0) -> np.ndarray:
        """Return the predicted class's probability."""
        return np.asarray(np.exp(-self.log_mass(classes, temperature)))

    def probabilities(self, classes: int) -> np.ndarray | None:
        """Return a column for each class, or None for scores of formats 1 and 2.

        The classes that were pooled share their probability equally.
        """
        if self.ranked is None or self.ranked_classes is None:
            return None
        kept = self.ranked_classes.shape[1]
        shares = np.exp(self.ranked - self.log_mass(classes)[:, None])
        pooled = shares[:, kept:] @ self._column_sizes(classes)[kept:]
        probabilities = np.repeat(pooled[:, None] / max(1, classes - kept), classes, axis=1)
        np.put_along_axis(probabilities, self.ranked_classes.astype(int), shares[:, :kept], axis=1)
        return probabilities

    def metric(self, name: str) -> float:
        if name == "loss":
            return self.mean(self.loss)
        if name == "top5":
            return self.mean(self.in_top5)
        right = self.right
        if name == "accuracy":
            return self.mean(right)
        size = int(max(self.labels.max(), self.predicted.max())) + 1
        hits = np.bincount(self.labels, right if self.weights is None else right * self.weights, size)
        truths = np.bincount(self.labels, self.weights, size)
        if name == "balanced_accuracy":
            return float((hits[truths > 0] / truths[truths > 0]).mean())
        guesses = np.bincount(self.predicted, self.weights, size)
        seen = truths + guesses > 0
        return float((2 * hits[seen] / (truths + guesses)[seen]).mean())
