"""What the page shows of the winner's mistakes, for each task. `samples` are the ids of the pictures."""

from typing import Any

import numpy as np

from thawtune.search.analysis.results import Results
from thawtune.search.page.trial_parts import score
from thawtune.search.store.records import Trial
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.confusions import confusions
from thawtune.trainables.problems.number_scores import NumberScores, target_metric
from thawtune.trainables.problems.tag_scores import TagScores, average_precisions

_GROUPS = 40  # of images with the same mistake
_IMAGES_A_GROUP = 8
_MAX_IN_A_MATRIX = 15  # classes
_MAX_TARGETS = 12
_MAX_POINTS = 3000  # in one chart
_LARGEST_MISSES = 12


def _group(samples: list[int]) -> dict[str, Any]:
    return {"count": len(samples), "samples": samples[:_IMAGES_A_GROUP]}


def _of_classes(scores: ClassScores, size: int) -> dict[str, Any]:
    found = confusions(scores)
    matrix = None
    if size <= _MAX_IN_A_MATRIX:
        matrix = np.bincount(scores.labels * size + scores.predicted, minlength=size**2).reshape(size, size)
    return {
        "groups": [confusion._asdict() | _group(confusion.samples) for confusion in found[:_GROUPS]],
        "group_count": len(found),
        "totals": np.bincount(scores.labels, minlength=size).tolist(),
        "hits": np.bincount(scores.labels[scores.right], minlength=size).tolist(),
        "matrix": None if matrix is None else matrix.tolist(),
    }


def _of_tags(scores: TagScores) -> dict[str, Any]:
    """A group has the images on which one tag is missed, or wrongly given. The surest mistake is first."""
    groups = []
    for is_missed, wrong in ((True, scores.missed), (False, scores.extra)):
        for tag in np.flatnonzero(wrong.any(0)).tolist():
            places = np.flatnonzero(wrong[:, tag])
            places = places[np.argsort(-np.abs(scores.logits[places, tag]), kind="stable")]
            groups.append({"tag": tag, "is_missed": is_missed} | _group(scores.ids[places].tolist()))
    groups.sort(key=lambda group: -group["count"])
    return {
        "groups": groups[:_GROUPS],
        "group_count": len(groups),
        "images": len(scores.ids),
        "wrong": int(np.count_nonzero(scores.errors)),
        "totals": (scores.labels == 1).sum(0).tolist(),
        "hits": scores.hits.sum(0).tolist(),
        "extra": scores.extra.sum(0).tolist(),
        "average_precisions": list(map(score, average_precisions(scores.labels, scores.logits).tolist())),
    }


def _short(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]


def _of_target(scores: NumberScores, target: int) -> dict[str, Any]:
    known = scores.take(np.flatnonzero(~np.isnan(scores.true[:, target])))
    true = known.true[:, target]
    predicted = known.predicted[:, target]
    worst = np.argsort(-np.abs(predicted - true), kind="stable")[:_LARGEST_MISSES]
    others = np.setdiff1d(np.arange(0, len(true), 1 + len(true) // _MAX_POINTS), worst)
    drawn = np.concatenate([worst, others])
    return {name: target_metric(name, true, predicted) for name in ("r2", "mae", "rmse")} | {
        "target": target,
        "images": len(true),
        "samples": known.ids[worst].tolist(),  # those of the first points
        "true": _short(true[drawn]),
        "predicted": _short(predicted[drawn]),
    }


def mistakes_part(results: Results, winner: Trial | None) -> dict[str, Any] | None:
    """Return None if the winner's scores are gone."""
    scores = None if winner is None else read_scores(results.folder.files, winner, "val")
    size = len(results.classes)
    if isinstance(scores, ClassScores):
        return _of_classes(scores, size)
    if isinstance(scores, TagScores):
        return _of_tags(scores)
    if isinstance(scores, NumberScores):
        return {"groups": [_of_target(scores, target) for target in range(min(size, _MAX_TARGETS))]}
    return None
