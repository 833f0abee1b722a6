"""The order of a sweep's trials."""

import math
from collections.abc import Iterable

from thawtune.search.store.records import Trial


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that can win, best first.

    Those that have a place lead. The others go by the metric, then by validation loss, then by number.
    A trunk comes after a branch that shares its best epoch, because the branch has a whole plan.
    A trial that is only for comparison comes last.
    """

    def rank(trial: Trial) -> tuple[bool, float, float, float, bool, int]:
        best = trial.best.metrics
        place = math.inf if trial.place is None else trial.place
        return (
            trial.is_for_comparison,
            place,
            -trial.goal.merit(best[trial.goal.metric]),
            best["val_loss"],
            trial.is_trunk,
            trial.trial,
        )

    return sorted((t for t in trials if t.history and t.status not in ("diverged", "failed")), key=rank)


def ranked_by_score(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that can win, best first, as if none had been given a place."""
    return ranked(trial.changed(place=None) for trial in trials)


def best_ended(order: Iterable[Trial]) -> Trial | None:
    """Return the first of ranked trials that the portfolio search has trained to its end."""
    of_the_search = (trial for trial in order if trial.is_trunk or trial.branch is not None)
    return next((trial for trial in of_the_search if trial.status == "completed"), None)


def plain_metrics(trial: Trial) -> dict[str, float]:
    """Return the validation metrics of the trial's network with its own classifier, not a kernel head."""
    metrics = trial.best.rescored or trial.best.metrics
    if not trial.best.kernel_head:
        return metrics
    plain = {name: value for name, value in metrics.items() if name.startswith("plain_")}
    return {name.replace("plain_", "val_", 1): value for name, value in plain.items()}


def best_plain(trials: Iterable[Trial]) -> Trial | None:
    """Return the trial with the best model that has no kernel head."""
    order = ranked(trials)
    if not order or not order[0].best.kernel_head:
        return order[0] if order else None

    def rank(trial: Trial) -> tuple[float, float]:
        metrics = plain_metrics(trial)
        return -trial.goal.merit(metrics[trial.goal.metric]), metrics["val_loss"]

    return min(order, key=rank)
