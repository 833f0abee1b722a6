"""Writes a sweep's report: one HTML file with no script and no outside reference."""

import contextlib
import importlib.resources
import os
from typing import Any

import jinja2
import matplotlib
import numpy as np
import optuna
from optuna.trial import create_trial

from thawtune.search.analysis.results import Results
from thawtune.search.analysis.verdict import read_scores
from thawtune.search.scheduling import study
from thawtune.search.store.records import now, why_no_result
from thawtune.search.store.run_folder import check_is_no_record
from thawtune.search.views import charts, table
from thawtune.search.views.summary_text import refit_lines, rescored_lines, state_line
from thawtune.spaces.errors import InputError
from thawtune.spaces.plan import compile_plan
from thawtune.spaces.units import duration_text
from thawtune.trainables.data.listing import read_range
from thawtune.trainables.inference.scores import Scores
from thawtune.trainables.io.storage import Folder, Location

_FEWEST_FOR_IMPORTANCE = 8
_MOST_CLASSES = 30  # in the confusion matrix
_LEADERS = 10
_MARK = " · thawtune</title>".encode()


def write_report(results: Results, to: Location | None) -> str:
    if to is not None and os.path.isdir(to):
        raise InputError(f"--to: {to} is a folder. Give a file name.")
    place, name = os.path.split(os.fspath(to or results.folder.files / "report.html"))
    _check_is_free(folder := Folder(place or "."), name)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"value": table.value_text, "duration": duration_text, "score": _score}
    template = importlib.resources.files("thawtune.search.views").joinpath("report.html").read_text("utf-8")
    with matplotlib.rc_context(charts.STYLE):
        page = environment.from_string(template).render(_context(results))
    folder.write(name, page.encode(errors="replace"))
    return folder / name


def _check_is_free(folder: Folder, name: str) -> None:
    """A report replaces nothing but an earlier one."""
    check_is_no_record(folder / name)
    with contextlib.suppress(FileNotFoundError):
        if folder.sizes().get(name) != 0 and _MARK not in read_range(folder / name, 0, 2000):
            raise InputError(f"--to: {folder / name} exists and is no report. Choose another name.")


def _score(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _context(results: Results) -> dict[str, Any]:
    order = results.top(len(results.trials))
    placed = {trial.trial for trial in order}
    context = {
        "title": os.path.basename(results.folder.location),
        "record": results.record,
        "state": state_line(results),
        "written": now(),
        "trials": order + [trial for trial in results.trials if trial.trial not in placed],
        "leaders": _LEADERS,
        "keys": list(results.space.tuned),
        "is_fit": results.is_fit,
        "refit": " ".join(rescored_lines(results) + refit_lines(results)),
        "winner": order[0] if order else None,
    }
    if not order:
        return context | {"why": why_no_result(results.trials)}
    winner, goal = order[0], results.record.goal
    config = winner.full_config
    layers = results.record.models[config.backbone].layers
    plan = compile_plan(config, results.sweep.epochs, layers)
    shares, scores = _importances(results), read_scores(results.folder.files, winner, "val")
    return context | {
        "verdict": results.verdict(),
        "curves": charts.learning_curves(results.trials, goal),
        "schedule": charts.schedule(plan, list(layers.units(config.unfreeze_unit)), winner.best_epoch or 0),
        "compute": charts.score_by_compute(results.trials, goal),
        "importances": shares and charts.importances(shares),
        "latency": results.is_fit
        and charts.score_by_latency(order, results.record, results.sweep.search.max_latency),
        "fewest": _FEWEST_FOR_IMPORTANCE,
        "confusion": scores and _confusion(scores, results.classes),
    }


def _importances(results: Results) -> dict[str, float]:
    """Optuna's PED-ANOVA on each trial's best score. Having no effect counts as one more value of a key."""
    trials = [t for t in results.trials if t.status in ("completed", "pruned") and t.role == "searched"]
    if len(trials) < _FEWEST_FOR_IMPORTANCE or len({trial.best_value for trial in trials}) < 2:
        return {}
    distributions: dict[str, optuna.distributions.BaseDistribution] = {}
    for key, domain in results.space.tuned.items():
        values = {trial.tuned_config.get(key, "no effect") for trial in trials}
        if len(values) > 1 and "no effect" not in values:
            distributions[key] = study.distribution(domain)
        elif 1 < len(values) <= 20:
            distributions[key] = optuna.distributions.CategoricalDistribution(sorted(values, key=str))
    scored = study.new_study(results.record.goal)
    for trial in trials:
        params = {key: trial.tuned_config.get(key, "no effect") for key in distributions}
        scored.add_trial(create_trial(value=trial.best_value, params=params, distributions=distributions))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(scored, evaluator=evaluator) if distributions else {}


def _confusion(scores: Scores, classes: list[str]) -> dict[str, Any]:
    totals = np.bincount(scores.labels, minlength=len(classes))
    hits = np.bincount(scores.labels[scores.labels == scores.predicted], minlength=len(classes))
    # Of many classes, those with the most mistakes; the others share a last row and column.
    shown = np.sort(np.argsort(hits - totals, kind="stable")[:_MOST_CLASSES])
    names = [classes[index] for index in shown] + ["(all others)"] * (len(shown) < len(classes))
    place = np.full(len(classes), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (place[scores.labels], place[scores.predicted]), 1)
    rows = [(name, hit / n if n else None, n) for name, hit, n in zip(classes, hits, totals, strict=True)]
    return {"image": charts.confusion(counts, names), "rows": rows, "partial": len(shown) < len(classes)}
