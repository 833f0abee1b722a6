"""The figures by which `evaluate` reports on a classifier."""

import dataclasses
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from thawtune.trainables.problems.calibration import calibration_error, find_threshold
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.independence import share_interval
from thawtune.trainables.problems.scores import join_scores

_ROWS = 4096  # at a time, since scoring takes several copies of them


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


def class_report(
    labels: np.ndarray,
    logits: np.ndarray,
    classes: list[str],
    temperature: float,
    precision: float,
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return the figures. A figure that these labels leave undefined is None.

    `classes` goes on beyond the columns of `logits` with those that the model lacks. Their images are wrong.
    """
    from scipy.special import log_softmax
    from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

    count = logits.shape[1]
    is_known = labels < count

    def scored(factor: float) -> ClassScores:
        parts = np.split(np.arange(len(labels)), range(_ROWS, len(labels), _ROWS))
        stand_ins = np.where(is_known, labels, 0)
        found = join_scores([ClassScores.of(ids, stand_ins[ids], logits[ids] * factor) for ids in parts])
        return dataclasses.replace(found, labels=labels, in_top5=found.in_top5 & is_known)

    def loss(found: ClassScores) -> float | None:
        return float(found.loss[is_known].mean()) if is_known.any() else None

    scores = scored(1)
    columns = precision_recall_fscore_support(
        labels, scores.predicted, labels=range(len(classes)), zero_division=np.nan
    )
    # Logarithms, since sure answers would tie at a probability of 1.
    shares = log_softmax(logits.astype(float), axis=1)
    per_class = {}
    for index, (exact, recall, f1, images) in enumerate(zip(*columns, strict=True)):
        has_curve = index < count and 0 < images < len(labels)
        area = roc_auc_score(labels == index, shares[:, index]) if has_curve else np.nan
        own = {"precision": exact, "recall": recall, "f1": f1, "auroc": area}
        per_class[classes[index]] = {"images": int(images)} | {
            name: None if np.isnan(value) else float(value) for name, value in own.items()
        }
    areas = [own["auroc"] for own in per_class.values() if own["auroc"] is not None]
    low, high = share_interval(scores.right, groups)
    confidence = scores.confidence(count)
    return {
        "images": len(labels),
        **scores.metrics(),
        "loss": loss(scores),
        "accuracy_margin": (high - low) / 2,
        "accuracy_interval": [low, high],
        "uncalibrated_loss": loss(scores if temperature == 1 else scored(temperature)),
        "auroc": float(np.mean(areas)) if areas else None,
        "calibration_error": calibration_error(confidence, scores.right),
        "threshold": find_threshold(confidence, scores.right, precision, groups).model_dump(),
        "per_class": per_class,
        "confusions": [
            {"label": classes[pair.true], "predicted": classes[pair.predicted], "images": len(pair.samples)}
            for pair in confusions(scores)
        ],
    }
