"""The figures by which `evaluate` reports on a model of tags."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thawtune.trainables.problems.tag_calibration import sure_tags_threshold, tags_calibration_error
from thawtune.trainables.problems.tag_scores import TagScores, average_precisions


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))


def tag_report(
    labels: np.ndarray,
    logits: np.ndarray,
    tags: list[str],
    thresholds: Sequence[float],
    precision: float,
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return the figures, with the tags given as `predict` gives them. An undefined figure is None."""
    from scipy.special import expit

    probabilities = expit(logits.astype(float))
    known = ~np.isnan(labels)
    is_given = (probabilities >= np.array(thresholds)) & known
    is_present = labels == 1
    hits = (is_given & is_present).sum(0)
    given = is_given.sum(0)
    present = is_present.sum(0)
    areas = average_precisions(labels, logits)
    per_tag = {
        name: {
            "images": int(present[tag]),
            "average_precision": None if np.isnan(areas[tag]) else float(areas[tag]),
            "threshold": thresholds[tag],
            "precision": _ratio(hits[tag], given[tag]),
            "recall": _ratio(hits[tag], present[tag]),
            "f1": _ratio(2 * hits[tag], given[tag] + present[tag]),
        }
        for tag, name in enumerate(tags)
    }
    sure = sure_tags_threshold(probabilities, labels, precision, groups)
    return {
        "images": len(labels),
        "map": _mean([own["average_precision"] for own in per_tag.values()]),
        "macro_f1": _mean([own["f1"] for own in per_tag.values()]),
        "micro_f1": _ratio(2 * hits.sum(), given.sum() + present.sum()),
        "exact_match": float((is_given == is_present).all(1).mean()),
        "loss": TagScores.of(np.arange(len(labels)), labels, logits).metric("loss"),
        "calibration_error": tags_calibration_error(probabilities, labels),
        "threshold": sure.model_dump(exclude={"coverage"}),
        "per_tag": per_tag,
    }
