"""The words with which `errors` and `compare` answer."""

import itertools
from collections.abc import Sequence
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.reports.text.summary_text import format_table, score_text
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.storage import shell_path
from thawtune.trainables.problems.number_scores import exact_text, number_text

_MAX_MISSES = 30


def _class_rows(errors: list[dict[str, Any]]) -> list[Sequence[object]]:
    rows = [(score_text(e["probability"]), e["predicted"], e["label"], e["path"]) for e in errors]
    return [("probability", "predicted", "label", "path"), *rows]


def _tag_rows(errors: list[dict[str, Any]]) -> list[Sequence[object]]:
    rows = [(*(", ".join(e[key]) or "-" for key in ("missed", "extra", "labels")), e["path"]) for e in errors]
    return [("missed", "wrongly given", "labels", "path"), *rows]


def _number_rows(errors: list[dict[str, Any]], spreads: dict[str, float]) -> list[Sequence[object]]:
    rows: list[Sequence[object]] = [(*(head for name in spreads for head in (name, "predicted")), "path")]
    for error in errors:
        cells = []
        for name, spread in spreads.items():
            true = error["values"][name]
            cells += [
                "-" if true is None else exact_text(true),
                number_text(error["predicted"][name], spread, 4),
            ]
        rows.append((*cells, error["path"]))
    return rows


def errors_text(results: Results, trial: int | None, errors: list[dict[str, Any]]) -> str:
    name = results.scored_trial(trial).name.capitalize()
    before = ", before its refit," if results.refit and trial is None else ""
    images = f"{results.record.images['val']:,} validation images"
    task = results.record.problem.task
    if task == "regression":
        shown = errors[:_MAX_MISSES]
        title = f"{name}{before} has its largest errors on these {len(shown)} of {images}. --json has all."
        rows = _number_rows(shown, results.record.problem.spreads)
    else:
        title = f"{name}{before} is wrong on {len(errors):,} of {images}."
        rows = _tag_rows(errors) if task == "multilabel" else _class_rows(errors)
    return "\n".join([title, "", *format_table(rows)]) if errors else title


def comparison_text(values: dict[str, Any]) -> str:
    runs = values["runs"]
    pairs = {(pair["against"], pair["run"]): pair for pair in values["pairs"]}
    names = [shell_path(run["folder"]) for run in runs]
    rows: list[Sequence[object]] = [("run", values["metric"], "test", "winner", "trials", "time", "state")]
    for name, run in zip(names, runs, strict=True):
        winner = f"trial {run['trial']}: {run['model']} at {run['image_size']} px"
        test = score_text(run["test"])
        if run["refitted"] and run["test"] is not None:
            test += " (refit)"
        figures = score_text(run["value"], run["margin"]), test, "-" if run["trial"] is None else winner
        rows.append((name, *figures, run["trials"], duration_text(run["seconds"]), run["state"]))
    lines = [*format_table(rows), ""]
    for earlier, later in itertools.combinations(range(len(runs)), 2):
        if (pair := pairs.get((earlier, later))) is not None:
            lines.append(
                f"{names[later]} against {names[earlier]}: {pair['difference']:+.4f} on {pair['images']:,} "
                f"shared validation images, {'within' if pair['within_noise'] else 'more than'} noise "
                f"(95% margin {pair['margin']:.4f})."
            )
        elif runs[earlier]["trial"] is not None and runs[later]["trial"] is not None:
            lines.append(f"{names[later]} and {names[earlier]} are not known to share validation images.")
    return "\n".join([*lines, *(f"Note: {note}" for note in values["notes"])]).rstrip()
