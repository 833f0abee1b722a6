"""Greedy soups and averages over epochs. Neither returns weights that validate below the winner's."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from thawtune.search.records import Trial
from thawtune.search.reopening import reopen_data
from thawtune.search.results import Results
from thawtune.search.shelf import KEPT_TRIALS, SWA_EPOCHS
from thawtune.spaces.errors import SweepError
from thawtune.trainables.judging import Judge
from thawtune.trainables.models.classifier import folded
from thawtune.trainables.state_dicts import StateDict, average_state_dicts
from thawtune.trainables.tensor_files import read_tree


@dataclass(frozen=True)
class Blend:
    weights: StateDict  # with any stacked head folded in
    value: float
    ingredients: list[tuple[int, int]]  # trial and epoch
    remark: str = ""


def _folded_weights(results: Results, trial: Trial, epoch: int) -> StateDict:
    return folded(results.weights(trial, trial.history[epoch]), results.card(trial).classifier)


def single(results: Results) -> Blend:
    winner = results.best_trial
    epoch = winner.best_epoch or 0
    return Blend(_folded_weights(results, winner, epoch), winner.values[epoch], [(winner.trial, epoch)])


class Blender:
    def __init__(self, results: Results) -> None:
        self._results, self._winner, self._merit = results, results.best_trial, results.record.goal.merit
        sweep, _, catalog = reopen_data(results.folder, results.record, {})
        self._judge = Judge(sweep, catalog, results.metric)
        info = results.record.models[str(self._winner.config["model"])]
        self._start = read_tree(results.folder.files, info.weights_file)

    def _blend(self, parts: dict[tuple[int, int], StateDict]) -> Blend:
        weights = average_state_dicts(list(parts.values()))
        trained = {
            name.removesuffix(".running_mean")
            for name, tensor in weights.items()
            if name.endswith(".running_mean")
            and not (name in self._start and torch.equal(tensor, self._start[name]))
        }
        model = self._results.model_of(self._winner, weights)
        self._judge.refresh_batch_norm(model, trained, self._winner.full_config.sampling)
        value = self._judge.value(model)
        return Blend(dict(model.cpu().network.state_dict()), value, list(parts))

    def _rivals(self, like: StateDict) -> Iterator[tuple[tuple[int, int], StateDict]]:
        """The next best trials whose weights are still there and have the winner's shape."""
        shapes, winner = {name: tensor.shape for name, tensor in like.items()}, self._winner
        seen = {winner.best.checkpoint}
        for trial in self._results.top(4 * KEPT_TRIALS):
            if trial.config["model"] == winner.config["model"] and trial.best.checkpoint not in seen:
                seen.add(trial.best.checkpoint)
                with contextlib.suppress(SweepError):
                    weights = _folded_weights(self._results, trial, trial.best_epoch or 0)
                    if {name: tensor.shape for name, tensor in weights.items()} == shapes:
                        yield (trial.trial, trial.best_epoch or 0), weights

    def soup(self) -> Blend:
        best = single(self._results)
        parts, tried = {best.ingredients[0]: best.weights}, 0
        for name, weights in self._rivals(best.weights):
            blend, tried = self._blend(parts | {name: weights}), tried + 1
            if self._merit(blend.value) >= self._merit(best.value):
                best, parts = blend, parts | {name: weights}
        remark = f"The soup took {len(parts) - 1} of {tried} compatible trials beside the winner."
        return Blend(best.weights, best.value, best.ingredients, remark)

    def swa(self) -> Blend:
        best, winner, parts = single(self._results), self._winner, {}
        for epoch in range(max(0, winner.epochs - SWA_EPOCHS), winner.epochs):
            with contextlib.suppress(SweepError):
                parts[winner.trial, epoch] = _folded_weights(self._results, winner, epoch)
        # A head that was folded in gives a classifier a bias, which the epochs before it may lack.
        parts = {name: w for name, w in parts.items() if w.keys() == list(parts.values())[-1].keys()}
        if len(parts) < 2:
            return Blend(
                best.weights, best.value, best.ingredients, "The winner has no two epochs to average."
            )
        blend = self._blend(parts)
        if self._merit(blend.value) >= self._merit(best.value):
            return Blend(
                blend.weights, blend.value, blend.ingredients, f"Its best epoch alone had {best.value:.4f}."
            )
        remark = f"The average of its last {len(parts)} epochs was worse, at {blend.value:.4f}."
        return Blend(best.weights, best.value, best.ingredients, remark)
