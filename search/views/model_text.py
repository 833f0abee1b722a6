"""The words with which `evaluate`, `errors` and `compare` answer."""

import itertools
from collections.abc import Sequence
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.views.summary_text import format_table
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.storage import shell_path

_MAX_CLASSES = 30
_MAX_CONFUSIONS = 10


def _figure(value: float | None, margin: float | None = None) -> str:
    return "-" if value is None else f"{value:.4f}" + ("" if margin is None else f" +/- {margin:.4f}")


def evaluation_text(values: dict[str, Any]) -> str:
    from thawtune.trainables.problems.calibration import Threshold

    low, high = values["accuracy_interval"]
    accuracy = f"{_figure(values['accuracy'], values['accuracy_margin'])} (95%: {low:.4f} to {high:.4f})"
    others = {
        "balanced accuracy": "balanced_accuracy",
        "macro F1": "macro_f1",
        "AUROC": "auroc",
        "loss": "loss",
    }
    others["calibration error"] = "calibration_error"
    which = "" if values["split"] == "all" else f" of the {values['split']} split"
    lines = [f"{values['images']:,} images{which}", ""]
    lines += format_table(
        [("accuracy", accuracy), *((name, _figure(values[key])) for name, key in others.items())]
    )
    lines += [Threshold(**values["threshold"]).sentence, ""]
    classes = [
        (name, own) for name, own in values["per_class"].items() if own["images"] or own["f1"] is not None
    ]
    if len(classes) > _MAX_CLASSES:
        lines.append(f"The {_MAX_CLASSES} of {len(classes):,} classes with the lowest F1 (--json has all):")
        classes = sorted(classes, key=lambda named: named[1]["f1"] or 0)[:_MAX_CLASSES]
    keys = ("precision", "recall", "f1", "auroc")
    rows = [(name, own["images"], *(_figure(own[key]) for key in keys)) for name, own in classes]
    lines += format_table([("class", "images", "precision", "recall", "F1", "AUROC"), *rows])
    if pairs := values["confusions"][:_MAX_CONFUSIONS]:
        confused = [(pair["label"], pair["predicted"], pair["images"]) for pair in pairs]
        lines += ["", *format_table([("label", "taken for", "images"), *confused])]
    if values["notes"]:
        lines.append("")
        lines += [f"Note: {note}" for note in values["notes"]]
    return "\n".join(lines)


def errors_text(results: Results, trial: int | None, errors: list[dict[str, Any]]) -> str:
    name = results.scored_trial(trial).name.capitalize()
    before = ", before its refit," if results.refit and trial is None else ""
    title = (
        f"{name}{before} is wrong on {len(errors):,} of {results.record.images['val']:,} validation images."
    )
    if not errors:
        return title
    rows = [(_figure(e["probability"]), e["predicted"], e["label"], e["path"]) for e in errors]
    return "\n".join([title, "", *format_table([("probability", "predicted", "label", "path"), *rows])])


def comparison_text(values: dict[str, Any]) -> str:
    runs = values["runs"]
    pairs = {(pair["against"], pair["run"]): pair for pair in values["pairs"]}
    names = [shell_path(run["folder"]) for run in runs]
    rows: list[Sequence[object]] = [("run", values["metric"], "test", "winner", "trials", "time", "state")]
    for name, run in zip(names, runs, strict=True):
        winner = f"trial {run['trial']}: {run['model']} at {run['image_size']} px"
        test = _figure(run["test"])
        if run["refitted"] and run["test"] is not None:
            test += " (refit)"
        figures = _figure(run["value"], run["margin"]), test, "-" if run["trial"] is None else winner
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
