"""Ranks classes by how strongly a classifier that has not seen them disagrees."""

from typing import NamedTuple

import numpy as np

from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.scores import join_scores

_FOLDS = 10
# The covariance is shrunk by this share towards a multiple of the identity.
_SHRINKAGE = 0.5
# The covariance and the temperature are estimated on at most this many images.
MAX_LEARNT = 20_000
_NOISE = 0.05  # the share of wrong labels that the temperature allows for
LIKELY_ODDS = 100
_ROWS = 4096
_WIDEST = 1024


class Suspect(NamedTuple):
    image: int
    suggested: int
    probability: float  # of the suggested class
    label_probability: float
    is_likely: bool


def narrowed(features: np.ndarray) -> np.ndarray:
    """Shorten the features by a random projection, because the work grows with the cube of their width."""
    if features.shape[1] <= _WIDEST:
        return features
    directions = np.random.default_rng(0).standard_normal((features.shape[1], _WIDEST), np.float32)
    return np.asarray(features @ directions)


def _held_out_scores(features: np.ndarray, labels: np.ndarray, classes: int) -> ClassScores:
    """Score each image by linear discriminants fitted without it. All classes count as equally likely.

    They rank as well as a logistic regression, and are quick enough to run within every probe of a fit.
    """
    step = -(-len(labels) // MAX_LEARNT)
    centre = features[::step].mean(0, np.float32)
    scale = features[::step].astype(np.float32).std(0) + 1e-6
    order = np.argsort(labels, kind="stable")
    parts = []

    def standard(ids: np.ndarray) -> np.ndarray:
        return np.asarray((features[ids] - centre) / scale)

    folds = [order[fold::_FOLDS] for fold in range(min(_FOLDS, len(labels)))]
    sums = np.zeros((len(folds), classes, features.shape[1]), np.float32)
    for own, ids in zip(sums, folds, strict=True):
        np.add.at(own, labels[ids], standard(ids))
    for fold, held in enumerate(folds):
        rest = np.setdiff1d(order, held)
        counts = np.bincount(labels[rest], minlength=classes)
        means = (sums.sum(0) - sums[fold]) / np.maximum(counts, 1, dtype=np.float32)[:, None]
        spread = standard(rest[::step]) - means[labels[rest[::step]]]
        covariance = (1 - _SHRINKAGE) * (spread.T @ spread) / len(spread)
        covariance[np.diag_indices(len(covariance))] += _SHRINKAGE * spread.var() + 1e-3
        weights = np.linalg.solve(covariance, means.T)
        bias = np.where(counts > 0, -0.5 * (means.T * weights).sum(0), -np.inf)
        held = held[counts[labels[held]] > 0]  # the only image of its class cannot be judged
        for start in range(0, len(held), _ROWS):
            ids = held[start : start + _ROWS]
            # Scaled down, so that no probability is lost to rounding before a temperature is found.
            logits = (standard(ids) @ weights + bias) / len(weights) ** 0.5
            parts.append(ClassScores.of(ids, labels[ids], logits))
    return join_scores(parts)


def label_losses(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how unlikely each image's label is, on a scale of its own.

    It is 0 where that cannot be judged.
    """
    losses = np.zeros(len(labels))
    if (np.bincount(labels) > 1).sum() >= 2:
        scores = _held_out_scores(narrowed(features), labels, int(labels.max()) + 1)
        losses[scores.ids] = scores.loss
    return losses


def find_suspects(features: np.ndarray, labels: np.ndarray) -> list[Suspect]:
    """Return the images for which another class is likelier than their own, the most suspect first."""
    classes = int(labels.max()) + 1
    if (np.bincount(labels) > 1).sum() < 2:
        return []
    scores = _held_out_scores(narrowed(features), labels, classes)
    behind = scores.loss - scores.log_mass(classes)  # the label's logit, below the highest
    sample = scores.take(chunk := np.arange(0, len(behind), -(-len(behind) // MAX_LEARNT)))

    def loss(temperature: float) -> float:
        own = np.exp(-behind[chunk] / temperature - sample.log_mass(classes, temperature))
        return float(-np.log((1 - _NOISE) * own + _NOISE / classes).mean())

    temperature = min(np.geomspace(0.01, 100, 60).tolist(), key=loss)
    wrong = np.flatnonzero(~scores.right)
    wrong = wrong[np.argsort(-behind[wrong], kind="stable")]
    found = scores.take(wrong)
    columns = (
        found.ids,
        found.predicted,
        found.confidence(classes, temperature),
        np.exp(-behind[wrong] / temperature),
    )
    return [
        Suspect(image, suggested, sure, sure * odds, odds * LIKELY_ODDS < 1)
        for image, suggested, sure, odds in zip(*(column.tolist() for column in columns), strict=True)
    ]
