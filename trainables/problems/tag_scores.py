"""A model's logit for each tag of each image, and the metrics that follow from them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thawtune.trainables.problems.scores import Scores


def tag_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Return the binary cross-entropy of each tag of each image. That of an unknown tag is 0."""
    with np.errstate(invalid="ignore"):
        losses = np.logaddexp(0, logits.astype(float)) - labels * logits
    return np.where(np.isnan(labels), 0.0, losses)


def _weight_from(
    logits: np.ndarray, is_chosen: np.ndarray, weights: np.ndarray | None, thresholds: np.ndarray
) -> np.ndarray:
    """Return the weight of the chosen images whose logit is at or above each threshold."""
    chosen = logits[is_chosen]
    if weights is None:  # which is several times quicker
        return np.asarray(len(chosen) - np.searchsorted(np.sort(chosen), thresholds))
    order = np.argsort(chosen)
    below = np.concatenate([[0], np.cumsum(weights[is_chosen][order])])
    return np.asarray(below[-1] - below[np.searchsorted(chosen[order], thresholds)])


def average_precisions(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return each tag's average precision as scikit-learn defines it, or NaN if no image has the tag.

    It is computed here because a sampling error needs it hundreds of times.
    """
    found = np.full(labels.shape[1], np.nan)
    for tag, (own_labels, own_logits) in enumerate(zip(labels.T, logits.T, strict=True)):
        present = np.flatnonzero(own_labels == 1)
        if not len(present):
            continue
        thresholds = own_logits[present]
        hits = _weight_from(own_logits, own_labels == 1, weights, thresholds)
        false_alarms = _weight_from(own_logits, own_labels == 0, weights, thresholds)
        found[tag] = np.average(
            hits / (hits + false_alarms), weights=None if weights is None else weights[present]
        )
    return found


@dataclass(frozen=True, kw_only=True)
class TagScores(Scores):
    """A tag counts as given from a probability of a half. Only an export has thresholds of its own."""

    task: ClassVar[str] = "multilabel"
    higher_is_better: ClassVar[dict[str, bool]] = {"map": True, "macro_f1": True, "loss": False}
    default_metric: ClassVar[str] = "map"
    rewards_guessing: ClassVar[tuple[str, ...]] = ("map", "macro_f1")

    logits: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> "TagScores":
        known = np.maximum((~np.isnan(labels)).sum(1), 1)
        loss = tag_losses(labels, logits).sum(1) / known
        return cls(ids=ids, labels=labels, loss=loss, logits=logits.astype(np.float32))

    @property
    def hits(self) -> np.ndarray:
        return np.asarray((self.labels == 1) & (self.logits >= 0))

    @property
    def missed(self) -> np.ndarray:
        return np.asarray((self.labels == 1) & (self.logits < 0))

    @property
    def extra(self) -> np.ndarray:
        return np.asarray((self.labels == 0) & (self.logits >= 0))

    @property
    def errors(self) -> np.ndarray:
        return np.asarray((self.missed | self.extra).sum(1))

    def metric(self, name: str) -> float:
        if name == "loss":
            return self.mean(self.loss)
        if name == "map":
            by_tag = average_precisions(self.labels, self.logits, self.weights)
            by_tag = by_tag[~np.isnan(by_tag)]
        else:
            twice_hits = 2 * np.average(self.hits, 0, self.weights)
            wrong = np.average(self.missed | self.extra, 0, self.weights)
            seen = twice_hits + wrong > 0
            by_tag = twice_hits[seen] / (twice_hits + wrong)[seen]
        return float(by_tag.mean()) if len(by_tag) else 0.0
