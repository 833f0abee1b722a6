"""Greedy soups and averages over epochs. Neither returns weights that validate below the winner's."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from thawtune.search.analysis.results import Results
from thawtune.search.reports.text.summary_text import rescored_lines
from thawtune.search.setup.resume import reopen_data
from thawtune.search.store.checkpoint_store import KEPT_TRIALS, SWA_EPOCHS
from thawtune.search.store.records import Trial
from thawtune.spaces.errors import SweepError
from thawtune.trainables.inference.validation import Validator
from thawtune.trainables.io.state_dicts import StateDict, average_state_dicts, changed_tensors
from thawtune.trainables.models.classifier import fold_head
from thawtune.trainables.models.stored_weights import read_initial_weights
from thawtune.trainables.problems.scores import Scores


@dataclass(frozen=True)
class Average:
    weights: StateDict  # with any stacked head folded in
    value: float
    ingredients: list[tuple[int, int]]  # trial and epoch
    remark: str = ""


def _folded_weights(results: Results, trial: Trial, epoch: int) -> StateDict:
    return fold_head(results.weights(trial, trial.history[epoch]), results.card(trial).classifier)


def single(results: Results, trial: Trial) -> Average:
    epoch = trial.best_epoch or 0
    value = (trial.best.rescored or trial.best.metrics)[results.metric]
    remark = " ".join(rescored_lines(results, trial))
    return Average(_folded_weights(results, trial, epoch), value, [(trial.trial, epoch)], remark)


class Averager:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._winner = results.best_trial
        self._merit = results.record.goal.merit
        sweep, _, catalog = reopen_data(results.folder, results.record)
        config = self._winner.full_config
        info = results.record.model_info(config)
        self._validator = Validator(sweep, catalog, results.metric, sweep.input_spec(config), info)
        self._start = read_initial_weights(results.folder.files, info)

    def _average(self, parts: dict[tuple[int, int], StateDict]) -> Average:
        weights = average_state_dicts(list(parts.values()))
        moved = changed_tensors(weights, self._start)
        trained = {name.removesuffix(".running_mean") for name in moved if name.endswith(".running_mean")}
        model = self._results.model_of(self._winner, weights)
        self._validator.refresh_batch_norm(model, trained, str(self._winner.drawn["sampling"]))
        value = self._validator.value(model)
        return Average(dict(model.cpu().network.state_dict()), value, list(parts))

    def scores(self, average: Average) -> Scores:
        return self._validator.scores(self._results.model_of(self._winner, average.weights))

    def _rivals(self, like: StateDict) -> Iterator[tuple[tuple[int, int], StateDict]]:
        """Yield the next best trials whose weights are still there and have the winner's shape."""
        shapes = {name: tensor.shape for name, tensor in like.items()}
        winner = self._winner
        record = self._results.record
        seen = {winner.best.checkpoint}
        for trial in self._results.top(4 * KEPT_TRIALS):
            if (
                record.model_info(trial.full_config) == record.model_info(winner.full_config)
                and trial.best.checkpoint not in seen
            ):
                seen.add(trial.best.checkpoint)
                with contextlib.suppress(SweepError):
                    weights = _folded_weights(self._results, trial, trial.best_epoch or 0)
                    if {name: tensor.shape for name, tensor in weights.items()} == shapes:
                        yield (trial.trial, trial.best_epoch or 0), weights

    def soup(self) -> Average:
        best = single(self._results, self._winner)
        parts = {best.ingredients[0]: best.weights}
        tried = 0
        for name, weights in self._rivals(best.weights):
            average = self._average(parts | {name: weights})
            tried = tried + 1
            if self._merit(average.value) >= self._merit(best.value):
                best = average
                parts = parts | {name: weights}
        remark = f"The soup took {len(parts) - 1} of {tried} compatible trials beside the winner."
        return replace(best, remark=remark)

    def swa(self) -> Average:
        best = single(self._results, self._winner)
        winner = self._winner
        parts = {}
        for epoch in range(max(0, winner.epochs - SWA_EPOCHS), winner.epochs):
            with contextlib.suppress(SweepError):
                parts[winner.trial, epoch] = _folded_weights(self._results, winner, epoch)
        # A head that was folded in gives a classifier a bias, which the epochs before it may lack.
        parts = {name: w for name, w in parts.items() if w.keys() == list(parts.values())[-1].keys()}
        if len(parts) < 2:
            return replace(best, remark="The winner has no two epochs to average.")
        average = self._average(parts)
        if self._merit(average.value) >= self._merit(best.value):
            return replace(average, remark=f"Its best epoch alone had {best.value:.4f}.")
        remark = f"The average of its last {len(parts)} epochs was worse, at {average.value:.4f}."
        return replace(best, remark=remark)
