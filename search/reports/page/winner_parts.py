"""What the page says of the winner: the verdict, and the model that `thawtune export` gives."""

from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.reports.page.trial_parts import score
from thawtune.search.reports.text.summary_text import (
    EXPORT_FLAGS,
    baseline_lines,
    findings_lines,
    passed_over_lines,
    rescored_lines,
)
from thawtune.search.store.records import Trial, why_no_result
from thawtune.search.store.results_table import value_text
from thawtune.spaces.config import TunedConfig
from thawtune.spaces.sweep import RUNTIME_NAMES
from thawtune.spaces.units import epochs_text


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
        "sentences": passed_over_lines(results)
        + verdict.sentences
        + baseline_lines(results)
        + rescored_lines(results)
        + findings_lines(results, names_files=False),
        "contenders": contenders,
    }


def _trained_units(results: Results, winner: Trial, epochs: int) -> str:
    config = winner.full_config
    total = len(results.record.model_info(config).layers.units(config.unit))
    counts = [epoch.trainable_layers for epoch in winner.history[:epochs]]
    widest = max(counts)
    units = f"{widest} of its {total} {config.unit}s"
    if counts[0] == widest:
        return f"{units} throughout"
    return f"{units} from epoch {counts.index(widest)} on, after {counts[0]} at first"


def _schedule(results: Results, winner: Trial, config: TunedConfig) -> str:
    refit = results.refit
    epochs = (winner.best_epoch or 0) + 1 if refit is None else refit.inherited + refit.epochs
    clauses = [_trained_units(results, winner, epochs)]
    has_head = [epoch.head for epoch in winner.history[:epochs]]
    if any(has_head):
        head = "a fresh classifier" if config.head_mode == "replace" else "a new head"
        clauses.append(f"{head} from epoch {has_head.index(True)} on")
    return f"Tuned for {epochs_text(epochs)} at a rate of {value_text(config.lr)}: {'; '.join(clauses)}."


def _training(results: Results, winner: Trial) -> str:
    config = winner.full_config
    if isinstance(config, TunedConfig):
        return _schedule(results, winner, config)
    backbone = "distilled from a larger model" if config.is_distilled else "frozen"
    kernel_head = (results.refit or winner.best).kernel_head
    if kernel_head is None:
        return f"The backbone is {backbone}, under a linear classifier."
    return f"The backbone is {backbone}. Its kernel head is {kernel_head}."


def model_part(results: Results, winner: Trial | None) -> dict[str, Any] | None:
    if winner is None:
        return None
    info = results.record.model_info(winner.full_config)
    runtime = results.sweep.search.runtime
    refit = results.refit
    return {
        "backbone": info.name,
        "image_size": info.image_size,
        "parameters": info.parameters,
        "training": _training(results, winner),
        "refit_images": refit and refit.images,
        "owes_refit": results.owes_refit,
        "test": score((refit or winner).test.get(results.record.goal.test_metric)),
        "latency": info.latency,
        "runtime": RUNTIME_NAMES[runtime],
        "export_flags": EXPORT_FLAGS[runtime],
    }
