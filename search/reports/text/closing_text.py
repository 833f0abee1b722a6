"""The words with which a sweep ends, and with which `best` answers. They differ by strategy."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from thawtune.search.analysis.results import Results
from thawtune.search.reports.text.summary_text import (
    EXPORT_FLAGS,
    baseline_lines,
    distillation_lines,
    earlier_lines,
    findings_lines,
    format_table,
    kernel_head_lines,
    passed_over_lines,
    refit_lines,
    rescored_lines,
    score_text,
    state_line,
    unfinished_lines,
)
from thawtune.search.store.results_table import settings_text, value_text
from thawtune.spaces.config import Value
from thawtune.spaces.units import latency_text
from thawtune.trainables.io.storage import shell_path


class _Wording(ABC):
    def __init__(self, results: Results) -> None:
        self._results = results

    @abstractmethod
    def config(self) -> dict[str, Value]:
        """Return the winner's settings that are worth showing."""

    @abstractmethod
    def searched_keys(self) -> Collection[str]:
        """Return the keys that the short form of those settings has."""

    @abstractmethod
    def runner_up_lines(self) -> list[str]:
        """Return what to say of a trial that did not win."""

    @abstractmethod
    def verdict_lines(self) -> list[str]:
        """Return the verdict as a table and sentences."""

    @abstractmethod
    def resume_flags(self) -> str | None:
        """Return the flags with which `resume` is suggested for a finished run, or None to leave it out."""


class _SweepWording(_Wording):
    def config(self) -> dict[str, Value]:
        winner = self._results.best_trial
        config = winner.full_config
        effective = config.effective(config.length(self._results.sweep.epochs))
        return {key: value for key, value in self._results.best_config.items() if key in effective}

    def searched_keys(self) -> Collection[str]:
        return self._results.space.tuned

    def runner_up_lines(self) -> list[str]:
        lines = passed_over_lines(self._results)
        own = self._results.best_searched
        if own is None or own is self._results.best_trial:
            return lines
        score = f"{own.best_value:.4f}"
        return [*lines, f"The best trial from your space is {own.name}, at {score}: {settings_text(own)}"]

    def verdict_lines(self) -> list[str]:
        verdict = self._results.verdict()
        has_test = any(contender.test_value is not None for contender in verdict.contenders)
        if not verdict.sentences and not has_test:
            return []
        rows: list[Sequence[object]] = [("", self._results.metric, "test" if has_test else "")]
        for contender in verdict.contenders:
            test = "" if contender.test_value is None else score_text(contender.test_value)
            rows.append((f"  {contender.name}", score_text(contender.value, contender.error), test))
        return ["", *format_table(rows), *verdict.sentences]

    def resume_flags(self) -> None:
        return None


class _PortfolioWording(_SweepWording):
    def config(self) -> dict[str, Value]:
        return self._results.best_trial.config  # the other keys of its space would say nothing

    def searched_keys(self) -> Collection[str]:
        return self._results.best_trial.tuned or self._results.space.tuned

    def runner_up_lines(self) -> list[str]:
        return []


class _FitWording(_Wording):
    def config(self) -> dict[str, Value]:
        return self._results.best_trial.config  # the other keys of a fit's space would say nothing

    def searched_keys(self) -> Collection[str]:
        return self._results.best_trial.tuned

    def runner_up_lines(self) -> list[str]:
        return []

    def verdict_lines(self) -> list[str]:
        results = self._results
        verdict = results.verdict()
        rows: list[Sequence[object]] = [("", results.metric, "", "")]
        for c in sorted(
            verdict.contenders, key=lambda c: ("probe", "recipe", "searched").index(c.trial.role)
        ):
            backbone = f"{c.trial.config['model']} at {c.trial.config['image_size']} px"
            if c.trial.full_config.fit is not None:
                backbone += f", {c.trial.full_config.fit}"
            latency = latency_text(results.record.model_info(c.trial.full_config).latency or 0)
            rows.append(
                (
                    f"  {c.name}",
                    score_text(c.value, c.error),
                    f"trial {c.trial.trial}",
                    f"{backbone}, {latency}",
                )
            )
        name = results.record.goal.test_metric
        test = results.best_trial.test.get(name) if results.refit is None else None
        own = [] if test is None else [f"The winner's {name} is {test:.4f}."]
        saved = f"The winner's plan is saved as {shell_path(results.folder.files / 'sweep.yaml')}."
        return [
            "",
            *format_table(rows),
            *verdict.sentences,
            *distillation_lines(results),
            "",
            *refit_lines(results),
            *kernel_head_lines(results),
            *own,
            saved,
            *findings_lines(results),
        ]

    def resume_flags(self) -> str:
        return " --time-budget TIME"


_WORDINGS: dict[str, type[_Wording]] = {"portfolio": _PortfolioWording, "fit": _FitWording}


def _wording(results: Results) -> _Wording:
    return _WORDINGS.get(results.record.algorithm, _SweepWording)(results)


def best_text(results: Results, whole: bool) -> str:
    best = results.best_trial
    wording = _wording(results)
    shown = wording.config()
    if not whole:
        searched = wording.searched_keys()
        shown = {key: value for key, value in shown.items() if key in searched}
    marked = best.tuned if whole else ()  # the short form has no other keys
    rows = [
        (f"  {key}:", value_text(value), "searched" if key in marked else "")
        for key, value in shown.items()
        if value != ""
    ]
    settings = format_table(rows)
    title = f"Best: {best.name}, {results.metric} {best.best_value:.4f} at epoch {best.best_epoch}"
    lines = [title, *settings, *wording.runner_up_lines()]
    return "\n".join([*lines, *rescored_lines(results), *baseline_lines(results), *unfinished_lines(results)])


def closing_text(results: Results) -> str:
    wording = _wording(results)
    lines = ["", state_line(results), "", best_text(results, whole=False)]
    lines += wording.verdict_lines()
    lines += earlier_lines(results)
    if results.record.split_notes:
        lines += ["", "The notes above on the split apply to these scores."]
    failed = [trial for trial in results.trials if trial.status == "failed"]
    if failed:
        lines += ["", failed[0].cause]
    folder = shell_path(results.folder.location)
    resume_flags = "" if results.state == "stopped" else wording.resume_flags()
    commands = [] if resume_flags is None else [f"thawtune resume {folder}{resume_flags}"]
    commands += [
        f"thawtune report {folder}",
        f"thawtune errors {folder}",
        f"thawtune export {folder} --to model{EXPORT_FLAGS[results.sweep.search.runtime]}",
    ]
    return "\n".join([*lines, "", "Next:", *(f"  {command}" for command in commands)])
