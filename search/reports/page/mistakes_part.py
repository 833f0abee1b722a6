"""What the page shows of the winner's mistakes, for each task. `samples` are the ids of the pictures."""

from collections import Counter
from typing import Any

import numpy as np

from thawtune.search.analysis.results import Results
from thawtune.search.reports.page.trial_parts import score
from thawtune.search.store.records import Trial
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.problems.class_report import Confusion, confusions
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.number_scores import NumberScores, exact_text, number_text, target_metric
from thawtune.trainables.problems.tag_scores import TagScores, average_precisions

_MAX_LISTED = 20_000  # mistakes
_MAX_IN_A_MATRIX = 15  # classes
_MAX_TARGETS = 12
_MAX_POINTS = 3000  # in one chart
_LARGEST_MISSES = 240  # of each target

Group = dict[str, Any]  # the images with the same mistake, the worst first


def in_turn(groups: list[Group]) -> list[tuple[Group, int]]:
    """Return every sample with its group: first the worst of each group, then the next worst."""
    ranked = [(rank, group, sample) for group in groups for rank, sample in enumerate(group["samples"])]
    ranked.sort(key=lambda entry: entry[0])
    return [(group, sample) for _, group, sample in ranked]


def _listed(groups: list[Group]) -> dict[str, Any]:
    """Of too many mistakes, each group keeps its worst. `count` is the number that it had."""
    kept = Counter(id(group) for group, _ in in_turn(groups)[:_MAX_LISTED])
    return {
        "groups": [
            group | {"count": len(group["samples"]), "samples": group["samples"][: kept[id(group)]]}
            for group in groups
            if id(group) in kept
        ],
        "count": sum(len(group["samples"]) for group in groups),
    }


def _matrix(scores: ClassScores, size: int, found: list[Confusion]) -> dict[str, Any]:
    """Of many classes, it has those of the most frequent confusions."""
    classes = list(range(size))
    if size > _MAX_IN_A_MATRIX:
        confused = dict.fromkeys(index for pair in found for index in (pair.true, pair.predicted))
        classes = sorted(list(confused)[:_MAX_IN_A_MATRIX])
    counts = [
        np.bincount(scores.predicted[scores.labels == true], minlength=size)[classes] for true in classes
    ]
    return {"classes": classes, "counts": [row.tolist() for row in counts]}


def _of_classes(scores: ClassScores, size: int) -> dict[str, Any]:
    found = confusions(scores)
    return _listed([confusion._asdict() for confusion in found]) | {
        "totals": np.bincount(scores.labels, minlength=size).tolist(),
        "hits": np.bincount(scores.labels[scores.right], minlength=size).tolist(),
        "matrix": _matrix(scores, size, found),
    }


def _of_tags(scores: TagScores) -> dict[str, Any]:
    """A group has the images on which one tag is missed, or wrongly given. The surest mistake is first."""
    groups: list[Group] = []
    for is_missed, wrong in ((True, scores.missed), (False, scores.extra)):
        for tag in np.flatnonzero(wrong.any(0)).tolist():
            places = np.flatnonzero(wrong[:, tag])
            places = places[np.argsort(-np.abs(scores.logits[places, tag]), kind="stable")]
            groups.append({"tag": tag, "is_missed": is_missed, "samples": scores.ids[places].tolist()})
    groups.sort(key=lambda group: -len(group["samples"]))
    return _listed(groups) | {
        "images": len(scores.ids),
        "wrong": int(np.count_nonzero(scores.errors)),
        "totals": (scores.labels == 1).sum(0).tolist(),
        "hits": scores.hits.sum(0).tolist(),
        "extra": scores.extra.sum(0).tolist(),
        "average_precisions": list(
            map(score, average_precisions(scores.labels, scores.logits, scores.weights).tolist())
        ),
    }


def _of_target(scores: NumberScores, target: int, spread: float) -> dict[str, Any]:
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
        "true": [float(exact_text(value)) for value in true[drawn].tolist()],
        "predicted": [float(number_text(value, spread, 4)) for value in predicted[drawn].tolist()],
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
        spreads = list(results.record.problem.spreads.values())[:_MAX_TARGETS]
        return {"groups": [_of_target(scores, target, spread) for target, spread in enumerate(spreads)]}
    return None
