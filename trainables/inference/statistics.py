"""The figures of an evaluation."""

from typing import Any

import numpy as np

from thawtune.trainables.inference.calibration import calibration_error, find_threshold
from thawtune.trainables.inference.mistakes import confusions
from thawtune.trainables.inference.scores import Scores

_ROWS = 4096  # at a time, since scoring takes several copies of them


def figures(
    labels: np.ndarray, logits: np.ndarray, classes: list[str], temperature: float, precision: float
) -> dict[str, Any]:
    """A figure that these labels leave undefined is None."""
    from scipy.special import log_softmax
    from scipy.stats import binomtest
    from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

    def scored(factor: float) -> Scores:
        parts = np.split(np.arange(len(labels)), range(_ROWS, len(labels), _ROWS))
        return Scores.joined([Scores.of(ids, labels[ids], logits[ids] * factor) for ids in parts])

    scores, count = scored(1), len(classes)
    columns = precision_recall_fscore_support(
        labels, scores.predicted, labels=range(count), zero_division=np.nan
    )
    # Logarithms, since sure answers would tie at a probability of 1.
    shares, per_class = log_softmax(logits.astype(float), axis=1), {}
    for index, (exact, recall, f1, images) in enumerate(zip(*columns, strict=True)):
        area = roc_auc_score(labels == index, shares[:, index]) if 0 < images < len(labels) else np.nan
        own = {"precision": exact, "recall": recall, "f1": f1, "auroc": area}
        per_class[classes[index]] = {"images": int(images)} | {
            name: None if np.isnan(value) else float(value) for name, value in own.items()
        }
    areas = [own["auroc"] for own in per_class.values() if own["auroc"] is not None]
    low, high = binomtest(int(scores.right.sum()), len(labels)).proportion_ci(method="wilson")
    confidence = scores.confidence(count)
    return {
        "images": len(labels),
        **scores.metrics(),
        "accuracy_margin": float(high - low) / 2,
        "accuracy_interval": [float(low), float(high)],
        "uncalibrated_loss": (scores if temperature == 1 else scored(temperature)).metric("loss"),
        "auroc": float(np.mean(areas)) if areas else None,
        "calibration_error": calibration_error(confidence, scores.right),
        "threshold": find_threshold(confidence, scores.right, precision).model_dump(),
        "per_class": per_class,
        "confusions": [
            {"label": classes[pair.true], "predicted": classes[pair.predicted], "images": len(pair.samples)}
            for pair in confusions(scores)
        ],
    }
