"""Sentences and tables about a sweep's results, for `status`, the closing text and the page."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from thawtune.search.analysis.results import Results
from thawtune.search.store.ranking import ranked_by_score
from thawtune.search.store.records import Trial
from thawtune.search.store.results_table import settings_text
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.storage import shell_path

if TYPE_CHECKING:
    from thawtune.search.analysis.baseline import Baseline

_MAX_COMPARED_ROWS = 30
EXPORT_FLAGS = {"pytorch": "", "onnx": " --onnx", "onnx-int8": " --onnx --int8"}  # by search.runtime


def format_table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(str(c).ljust(w) for c, w in zip(row, widths, strict=True)).rstrip() for row in rows]


def score_text(value: float | None, margin: float | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if margin is None else f"{value:.4f} +/- {margin:.4f}"


def state_line(results: Results) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(t.status for t in results.trials).items())
    why = f" ({results.message})" if results.message else ""
    count = results.epochs_recomputed
    again = f", {count} recomputed for lack of a checkpoint (see budgets.checkpoints)" if count else ""
    return (
        f"The sweep is {results.state}{why}. Trials: {counts or 'none'}. "
        f"Epochs: {results.epochs_trained} trained, {results.epochs_reused} reused{again}."
    )


def rescored_lines(results: Results, of: Trial | None = None) -> list[str]:
    return [
        f"The weights of {trial.name} were lost. Computed again, they do not reproduce its "
        f"{results.metric} of {trial.best_value:.4f} exactly: "
        f"they score {trial.best.rescored[results.metric]:.4f}."
        for trial in ([of] if of else results.top(1))
        if trial.best.rescored
    ]


def passed_over_lines(results: Results) -> list[str]:
    """Say why a run's highest score has not won. A fit's verdict explains its own choice."""
    if results.record.strategy == "fit":
        return []
    highest = ranked_by_score(results.trials)[0]
    if highest.best_value == results.best_trial.best_value:
        return []
    return [
        f"{highest.name.capitalize()} scored {highest.best_value:.4f} at epoch {highest.best_epoch}. That "
        "lead is within noise, so the trial that ran to its end wins."
    ]


def refit_lines(results: Results) -> list[str]:
    if (refit := results.refit) is None:
        return []
    test = refit.test.get(name := results.record.goal.test_metric)
    scored = "" if test is None else f" Its {name} is {test:.4f}."
    how = f" for {refit.epochs} more epochs" if refit.inherited else ""
    return [
        f"Trial {refit.trial} was refitted{how} on {refit.images:,} training and validation images, and that "
        f"is the model to export. It has no validation score.{scored}"
    ]


def kernel_head_lines(results: Results) -> list[str]:
    head = (results.refit or results.best_trial.best).kernel_head
    return [f"Its kernel head is {head}."] if head else []


def distillation_lines(results: Results) -> list[str]:
    """Set the best distilled probe beside the same probe without a teacher."""
    probes = [trial for trial in results.top(len(results)) if trial.full_config.has_kernel_head]
    taught = next((trial for trial in probes if trial.full_config.is_distilled), None)
    teacher = results.record.teacher
    if taught is None or teacher is None:
        return []
    alone = taught.full_config.changed(distil=None).active(1)
    untaught = next((trial for trial in probes if trial.full_config.active(1) == alone), None)
    teachers = taught.best.metrics.get(results.metric.replace("val_", "teacher_", 1))
    without = "" if untaught is None else f", against {score_text(untaught.best_value)} without"
    outcome = (
        "It wins." if taught is probes[0] and taught.place == 0 else "It does not win, so it is not kept."
    )
    return [
        f"Distilled from {teacher.name} at {teacher.image_size} px, which scores {score_text(teachers)}, "
        f"trial {taught.trial} scores {score_text(taught.best_value)}{without}. {outcome}"
    ]


def earlier_lines(results: Results) -> list[str]:
    """Set the new model beside the one that the sweep started from."""
    comparison = results.against_earlier()
    if comparison is None:
        return []
    rows = comparison.rows
    which = "test images" if comparison.split == "test" else "validation images"
    lines = [
        "",
        f"{comparison.measure.capitalize()} on {comparison.images:,} {which} that neither model has learnt:",
    ]
    if len(rows) > _MAX_COMPARED_ROWS:
        lines.append(f"(the {_MAX_COMPARED_ROWS} of {len(rows):,} that gain least; `best --json` has all)")
        rows = sorted(rows, key=lambda row: (row.new or 0) - (row.earlier or 0))[:_MAX_COMPARED_ROWS]
    cells = [(f"  {row.name}", row.images, score_text(row.earlier), score_text(row.new)) for row in rows]
    lines += format_table([("", "images", "earlier", "new"), *cells])
    if comparison.split == "val":
        before = " The model is scored as it was before its refit." if results.refit else ""
        lines.append(f"The new scores are optimistic, because the same images selected the model.{before}")
    return [*lines, comparison.advice]


def unfinished_lines(results: Results) -> list[str]:
    """Return what may yet change the model that the run folder gives."""
    if results.state == "running":
        refit = ", and its refit is still to come" if results.owes_refit else ""
        return [f"The {results.record.strategy} is still running, so the best may change{refit}."]
    if results.owes_refit:
        return [
            "The refit on the training and validation images has not run yet, so the best model is the "
            f"winner as it was validated. To refit it: thawtune resume {shell_path(results.folder.location)}"
        ]
    return []


def cautions(results: Results, baseline: "Baseline | None") -> list[str]:
    """Return what to know before using the model that `baseline` was set beside."""
    return unfinished_lines(results) + ([baseline.sentence] if baseline and not baseline.is_beaten else [])


def baseline_lines(results: Results) -> list[str]:
    baseline = results.baseline()
    return [] if baseline is None else [baseline.sentence]


def findings_lines(results: Results, names_files: bool = True) -> list[str]:
    """Return what the best probe of a fit has seen."""
    found = next(filter(None, (trial.best.findings for trial in results.top(len(results)))), None)
    if found is None or not (found.suspect_labels or found.near_duplicates):
        return []
    seen = []
    if found.suspect_labels:
        seen.append(f"{found.suspect_labels:,} that may be labelled wrongly")
        if names_files:
            seen[-1] += f", above all {found.most_suspect}"
    if found.near_duplicates:
        seen.append(f"{found.near_duplicates:,} that nearly duplicate another")
        if found.across_splits:
            seen[-1] += f", {found.across_splits:,} of them across training and validation"
    advice = "`thawtune audit` shows such images."
    return [f"Among {found.images:,} images, the best probe saw {'; and '.join(seen)}. {advice}"]


def status_text(results: Results) -> str:
    rows: list[Sequence[object]] = [("trial", "status", "epochs", results.metric, "time", "settings")]
    for t in results.trials:
        value = "-" if t.best_value is None else f"{t.best_value:.4f}"
        why = f"  ({t.reason})" if t.reason else ""
        rows.append((t.trial, t.status, t.epochs, value, duration_text(t.seconds), settings_text(t) + why))
    return "\n".join(
        [
            *format_table(rows),
            "",
            state_line(results),
            *rescored_lines(results),
            *refit_lines(results),
            *unfinished_lines(results),
        ]
    )
