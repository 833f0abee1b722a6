"""Sets the winners of several sweeps side by side."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thawtune.search.analysis.results import Results
from thawtune.search.analysis.wrong_images import validation_list
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.stored_scores import read_scores
from thawtune.spaces.errors import InputError, ThawtuneError
from thawtune.trainables.problems.scores import Scores


class _Scored(NamedTuple):
    scores: Scores
    places: dict[tuple[str, str, int], int]  # by an image's content, its label, and its turn among such twins


def _scored(results: Results, notes: list[str]) -> _Scored | None:
    if (scores := read_scores(results.folder.files, results.best_trial, "val")) is None:
        notes.append(f"The validation scores of {results.folder.location} are gone, so it is not paired.")
        return None
    try:
        digests = validation_list(results.folder, results.record).digests
    except ThawtuneError:
        notes.append(f"The data of {results.folder.location} is not available, so it is not paired.")
        return _Scored(scores, {})
    turns = Counter[tuple[str, str]]()
    places = {}
    for place, (sample, label) in enumerate(zip(scores.ids.tolist(), scores.labels, strict=True)):
        turns[key := (digests[sample], results.record.problem.label_text(label))] += 1
        places[(*key, turns[key])] = place
    return _Scored(scores, places)


def _paired(metric: str, one: _Scored, other: _Scored) -> dict[str, Any] | None:
    if not (shared := [key for key in one.places if key in other.places]):
        return None
    ours, theirs = (s.scores.take(np.array([s.places[key] for key in shared])) for s in (one, other))
    difference = ours.metric(metric) - theirs.metric(metric)
    margin = sampling_error(metric, ours, theirs) or 0.0
    return {
        "images": len(shared),
        "difference": difference,
        "margin": margin,
        "within_noise": abs(difference) <= margin,
    }


def _row(results: Results, metric: str, scored: _Scored | None) -> dict[str, Any]:
    row: dict[str, Any] = {"folder": results.folder.location, "state": results.state, "trials": len(results)}
    row |= {"seconds": round(results.seconds, 1), "images": results.record.images}
    row |= dict.fromkeys(("trial", "model", "image_size", "config", "value", "margin", "test"))
    for winner in results.top(1):
        config = winner.full_config
        size = results.record.sweep["data"]["image_size"]
        row |= {"trial": winner.trial, "model": config.model, "image_size": config.image_size or size}
        row |= {"config": winner.config, "value": winner.best.metrics[f"val_{metric}"]}
        row["margin"] = sampling_error(metric, scored.scores if scored else None)
        row["test"] = (results.refit or winner).test.get(f"test_{metric}")
    return row | {"refitted": results.refit is not None}


def compare_runs(runs: Sequence[Results]) -> dict[str, Any]:
    """Compare the winners. `pairs` has every two runs that share validation images, by place in `runs`."""
    if len(runs) < 2:
        raise InputError("compare: give two run folders or more.")
    tasks = {run.record.problem.task for run in runs}
    if len(tasks) > 1:
        raise InputError(f"compare: these sweeps have different tasks: {' and '.join(sorted(tasks))}.")
    metrics = {run.metric.removeprefix("val_") for run in runs}
    notes = list[str]()
    scores_type = runs[0].record.problem.scores_type
    metric = scores_type.default_metric
    if len(metrics) == 1 and metrics <= scores_type.higher_is_better.keys():
        metric = min(metrics)
    if metrics != {metric}:
        notes.append(
            f"The winners were chosen by {' or '.join(sorted(metrics))}, and are compared by {metric}."
        )
    scored = [_scored(run, notes) if run.top(1) else None for run in runs]
    pairs = [
        {"run": later, "against": earlier} | pair
        for later, one in enumerate(scored)
        for earlier, other in enumerate(scored[:later])
        if one and other and (pair := _paired(metric, one, other))
    ]
    rows = [_row(run, metric, own) for run, own in zip(runs, scored, strict=True)]
    return {"metric": f"val_{metric}", "runs": rows, "pairs": pairs, "notes": notes}
