"""The words with which `evaluate` answers, for each task."""

from typing import Any

from thawtune.search.reports.text.summary_text import format_table, score_text
from thawtune.trainables.problems.calibration import Threshold

_MAX_ROWS = 30  # of classes or tags
_MAX_CONFUSIONS = 10


def _amount(value: float | None) -> str:
    """For a figure in the user's units, which may be of any size."""
    return "-" if value is None else f"{value:.4g}"


def _named_scores(values: dict[str, Any], keys: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, score_text(values[key])) for name, key in keys.items()]


def _table_by_name(figures: dict[str, Any], nouns: tuple[str, str], keys: dict[str, str]) -> list[str]:
    """Return a row for each class or tag that occurs, or for the worst of many."""
    shown = [(name, own) for name, own in figures.items() if own["images"] or own["f1"] is not None]
    lines = []
    if len(shown) > _MAX_ROWS:
        lines.append(f"The {_MAX_ROWS} of {len(shown):,} {nouns[1]} with the lowest F1 (--json has all):")
        shown = sorted(shown, key=lambda named: named[1]["f1"] or 0)[:_MAX_ROWS]
    rows = [(name, own["images"], *(score_text(own[key]) for key in keys.values())) for name, own in shown]
    return lines + format_table([(nouns[0], "images", *keys), *rows])


def _of_classes(values: dict[str, Any]) -> list[str]:
    low, high = values["accuracy_interval"]
    accuracy = f"{score_text(values['accuracy'], values['accuracy_margin'])} (95%: {low:.4f} to {high:.4f})"
    others = {
        "balanced accuracy": "balanced_accuracy",
        "macro F1": "macro_f1",
        "AUROC": "auroc",
        "loss": "loss",
        "calibration error": "calibration_error",
    }
    lines = format_table([("accuracy", accuracy), *_named_scores(values, others)])
    lines += [Threshold(**values["threshold"]).sentence, ""]
    by_class = {"precision": "precision", "recall": "recall", "F1": "f1", "AUROC": "auroc"}
    lines += _table_by_name(values["per_class"], ("class", "classes"), by_class)
    if pairs := values["confusions"][:_MAX_CONFUSIONS]:
        confused = [(pair["label"], pair["predicted"], pair["images"]) for pair in pairs]
        lines += ["", *format_table([("label", "taken for", "images"), *confused])]
    return lines


def _of_tags(values: dict[str, Any]) -> list[str]:
    overall = {
        "mean average precision": "map",
        "macro F1": "macro_f1",
        "micro F1": "micro_f1",
        "all tags right": "exact_match",
        "loss": "loss",
        "calibration error": "calibration_error",
    }
    by_tag = {
        "average precision": "average_precision",
        "threshold": "threshold",
        "precision": "precision",
        "recall": "recall",
        "F1": "f1",
    }
    return [
        *format_table(_named_scores(values, overall)),
        Threshold(**values["threshold"]).sentence_for_tags,
        "",
        *_table_by_name(values["per_tag"], ("tag", "tags"), by_tag),
    ]


def _of_numbers(values: dict[str, Any]) -> list[str]:
    rows: list[tuple[Any, ...]] = [("target", "images", "R2", "MAE", "RMSE", "bias", "interval", "within it")]
    for name, own in values["per_target"].items():
        interval = "-" if own["half_width"] is None else f"+/- {_amount(own['half_width'])}"
        coverage = "-" if own["coverage"] is None else f"{own['coverage']:.1%}"
        errors = (_amount(own[key]) for key in ("mae", "rmse", "bias"))
        rows.append((name, own["images"], score_text(own["r2"]), *errors, interval, coverage))
    lines = format_table(rows)
    if len(values["per_target"]) > 1:
        lines += ["", f"The mean R2 is {score_text(values['r2'])}."]
    if values["coverage"] is not None:
        lines += [
            "",
            f"An interval should hold the true value for {100 * values['interval_level']:g}% of the images.",
        ]
    return lines


_BY_TASK = {"multiclass": _of_classes, "multilabel": _of_tags, "regression": _of_numbers}


def evaluation_text(values: dict[str, Any]) -> str:
    which = "" if values["split"] == "all" else f" of the {values['split']} split"
    lines = [f"{values['images']:,} images{which}", "", *_BY_TASK[values["task"]](values)]
    if values["unknown_share"] is not None:
        lines += ["", f"{values['unknown_share']:.1%} of the images are unknown: unlike the training images."]
    if values["notes"]:
        lines.append("")
        lines += [f"Note: {note}" for note in values["notes"]]
    return "\n".join(lines)
