"""What the page says of the winner: the verdict."""

from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.page.trial_parts import score
from thawtune.search.store.records import Trial, why_no_result
from thawtune.search.views.summary_text import baseline_lines, findings_lines, rescored_lines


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
        + findings_lines(results, names_files=False),
        "contenders": contenders,
    }
