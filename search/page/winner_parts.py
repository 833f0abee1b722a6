"""What the page says of the winner: the verdict and the mistakes."""

from typing import Any

import numpy as np

from thawtune.search.analysis.results import Results
from thawtune.search.page.trial_parts import score
from thawtune.search.store.records import Trial, why_no_result
from thawtune.search.store.stored_scores import read_scores
from thawtune.search.views.summary_text import baseline_lines, findings_lines, refit_lines, rescored_lines
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.confusions import Confusion, confusions

_PAIRS = 40
_IMAGES_A_PAIR = 8
_MAX_IN_A_MATRIX = 15  # classes


def verdict_part(results: Results, winner: Trial | None) -> dict[str, Any]:
    if winner is None:
        # Its further lines are a traceback, which the trial's own view has.
        return {
            "headline": why_no_result(results.trials).partition("\n")[0],
            "sentences": [],
            "contenders": [],
        }
    verdict = results.verdict()
    contenders = [
        {"name": c.name, "trial": c.trial.trial, "error": score(c.error), "test": score(c.test_value)}
        for c in verdict.contenders
    ]
    best = "The best" if results.state == "finished" else "The best so far"
    return {
        "headline": f"{best} is {winner.name}, with {results.metric} {winner.best_value:.4f} "
        f"at epoch {winner.best_epoch}.",
        "sentences": verdict.sentences
        + baseline_lines(results)
        + rescored_lines(results)
        + refit_lines(results)
        + findings_lines(results, names_files=False),
        "contenders": contenders,
    }


def _pair(confusion: Confusion) -> dict[str, Any]:
    return confusion._asdict() | {
        "count": len(confusion.samples),
        "samples": confusion.samples[:_IMAGES_A_PAIR],
    }


def mistakes_part(results: Results, winner: Trial | None) -> dict[str, Any] | None:
    """Return the winner's confusions between classes, or None if its scores are gone."""
    scores = None if winner is None else read_scores(results.folder.files, winner, "val")
    if not isinstance(scores, ClassScores):
        return None
    size = len(results.classes)
    found = confusions(scores)
    matrix = None
    if size <= _MAX_IN_A_MATRIX:
        matrix = np.bincount(scores.labels * size + scores.predicted, minlength=size**2).reshape(size, size)
    return {
        "pairs": [_pair(confusion) for confusion in found[:_PAIRS]],
        "pair_count": len(found),
        "totals": np.bincount(scores.labels, minlength=size).tolist(),
        "hits": np.bincount(scores.labels[scores.labels == scores.predicted], minlength=size).tolist(),
        "matrix": None if matrix is None else matrix.tolist(),
    }
