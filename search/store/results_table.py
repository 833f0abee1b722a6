"""The trials as rows, for results.csv, `status` and data frames."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from thawtune.search.store.records import Trial
from thawtune.spaces.config import DEFAULTS
from thawtune.spaces.space import RESULT_COLUMNS


def columns(trials: Sequence[Trial]) -> list[str]:
    keys = dict.fromkeys(key for trial in trials for key in trial.config)
    config = [key for key in DEFAULTS if key in keys] + [key for key in keys if key not in DEFAULTS]
    return [*RESULT_COLUMNS, *config, *(["recipe"] if any(trial.recipe for trial in trials) else [])]


def outcome(trial: Trial) -> dict[str, Any]:
    return {name: getattr(trial, name) for name in RESULT_COLUMNS} | {"seconds": round(trial.seconds, 2)}


def row(trial: Trial) -> dict[str, Any]:
    return outcome(trial) | trial.config | {"recipe": trial.recipe}


def epoch_rows(trial: Trial) -> Iterator[dict[str, Any]]:
    for index, epoch in enumerate(trial.history):
        more = {name: getattr(epoch, name) for name in ("head", "seconds", "reused")}
        yield {"trial": trial.trial, "epoch": index} | epoch.scalars | more


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", value) else value

    text = io.StringIO()
    csv.writer(text).writerows([cell(value) for value in values] for values in rows)
    return text.getvalue()


def results_csv(trials: Sequence[Trial]) -> bytes:
    header = columns(trials)
    body = ([values.get(column) for column in header] for values in map(row, trials))
    return csv_text([header, *body]).encode(errors="backslashreplace")


def value_text(value: Any) -> str:
    return "null" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def settings_text(trial: Trial) -> str:
    """Return what sets a trial apart from the others."""
    tuned = " ".join(f"{key}={value_text(value)}" for key, value in trial.tuned_config.items())
    if (branch := trial.branch) is not None:
        return f"from trial {branch.trunk}: {branch.decision} at epoch {branch.epoch}"
    if trial.role == "searched":
        return tuned
    if trial.role == "probe":
        return f"probe: {tuned}"
    # The standard recipes have no tuned keys.
    varied = [key for key in ("model", "image_size", "fit", "augment", "train_epochs") if key in trial.tuned]
    return " ".join([f"recipe: {trial.recipe}", *(f"{key}={trial.config[key]}" for key in varied)])
