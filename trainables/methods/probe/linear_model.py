"""Solves a linear layer by L-BFGS, with its penalty chosen on a part of the same images."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch.nn import functional

from thawtune.trainables.data.loaders.split import group_numbers
from thawtune.trainables.problems.problem import LossFunction

_PENALTIES = (1.0, 0.2, 0.04, 0.008, 0.0016)  # on the squared weights, against the sum of the losses
_FOLDS = 5
_STEPS = 60
_MAX_FOR_CHOOSING = 5000
_ENOUGH_HELD_OUT = 2000  # images, to calibrate on

Linear = tuple[torch.Tensor, torch.Tensor]  # a layer's weight and bias


def _folds(groups: Sequence[str], device: torch.device) -> torch.Tensor:
    """Return each image's fold. The labels come sorted, so taking turns keeps the classes in proportion."""
    return torch.from_numpy(group_numbers(groups) % _FOLDS).to(device)


class LinearModel:
    """Solves for the linear layer with the least loss. A solution is a matrix whose last row is the bias."""

    def __init__(
        self,
        features: torch.Tensor,
        labels: torch.Tensor,
        outputs: int,
        loss: LossFunction,
        groups: Sequence[str] | None = None,
        has_bias: bool = True,
        prior: Linear | None = None,
    ) -> None:
        """Images with the same entry in `groups` are held out together.

        The penalty is on the distance from `prior`, which needs a bias, or else from zero.
        """
        self._labels = labels
        self._loss_function = loss
        self._has_bias = has_bias
        self._groups = groups or [""] * len(labels)
        self._centre = features.mean(0)
        # So that a penalty means the same for any backbone.
        self._scale = (features - self._centre).square().sum(1).mean().sqrt().clamp(min=1e-12)
        if has_bias:
            self._features = (features - self._centre) / self._scale
        else:
            self._features = self._with_a_short_mean(features) / self._scale
        self._prior = self._features.new_zeros(self._features.shape[1] + 1, outputs)
        if prior is not None:
            weight, bias = prior
            self._prior = torch.cat([weight.T * self._scale, (bias + weight @ self._centre)[None]])
        self.penalty, self._start = self._choose_penalty()

    def _with_a_short_mean(self, rows: torch.Tensor) -> torch.Tensor:
        """Shorten the features' mean by a symmetric linear map. Without a bias it cannot be subtracted."""
        length = self._centre.norm().clamp(min=1e-12)
        direction = self._centre / length
        shrinkage = 1 - (self._scale / length).clamp(max=1)
        return rows - shrinkage * (rows @ direction)[:, None] * direction

    def _logits(self, features: torch.Tensor, solution: torch.Tensor) -> torch.Tensor:
        return (
            torch.addmm(solution[-1], features, solution[:-1]) if self._has_bias else features @ solution[:-1]
        )

    def _loss(self, features: torch.Tensor, labels: torch.Tensor, solution: torch.Tensor) -> torch.Tensor:
        return self._loss_function(self._logits(features, solution), labels)

    def descend(self, rows: torch.Tensor | slice, penalty: float, start: torch.Tensor) -> torch.Tensor:
        features = self._features[rows]
        labels = self._labels[rows]
        solution = start.clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [solution], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective() -> torch.Tensor:
            optimizer.zero_grad()
            distance = (solution - self._prior)[:-1].square().sum()
            loss = self._loss(features, labels, solution) + penalty / 2 * distance / len(labels)
            loss.backward()
            return loss

        optimizer.step(objective)
        return solution.detach()

    def _parted(self, rows: torch.Tensor, is_held: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows to learn from and those to judge on."""
        kept = rows[~is_held]
        return kept, rows[is_held] if len(kept) else kept

    def _choose_penalty(self) -> tuple[float, torch.Tensor]:
        """Return the best penalty, with its solution on the images that were not held out."""
        step = -(-len(self._labels) // _MAX_FOR_CHOOSING)
        device = self._labels.device
        sample = torch.arange(0, len(self._labels), step, device=device)
        kept, held = self._parted(sample, _folds(self._groups[::step], device) == 1)
        solution = self._prior
        if not len(held):
            return _PENALTIES[2], solution
        best = (torch.inf, _PENALTIES[2], solution)
        for penalty in _PENALTIES:
            solution = self.descend(kept, penalty, solution)
            loss = float(self._loss(self._features[held], self._labels[held], solution))
            if not loss < best[0]:
                break
            best = (loss, penalty, solution)
        return best[1:]

    def solve(self) -> tuple[torch.Tensor, torch.Tensor, float]:
        """Return the weight and the bias of a linear layer, and its loss."""
        solution = self.descend(slice(None), self.penalty, self._start)
        loss = float(self._loss(self._features, self._labels, solution))
        weight = solution[:-1].T / self._scale
        if self._has_bias:
            return weight, solution[-1] - weight @ self._centre, loss
        return self._with_a_short_mean(weight), solution[-1], loss

    def out_of_fold(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield rows and their logits, from solutions like that of `solve` that have not seen those rows."""
        rows = torch.arange(len(self._labels), device=self._labels.device)
        folds = _folds(self._groups, self._labels.device)
        judged = 0
        for fold in range(_FOLDS):
            kept, held = self._parted(rows, folds == fold)
            if judged >= _ENOUGH_HELD_OUT or not len(held):
                continue
            penalty = self.penalty * len(kept) / len(rows)  # as strong against each image's loss
            solution = self._prior
            for _ in range(2):  # as many steps as `solve` has behind it, with its start
                solution = self.descend(kept, penalty, solution)
            judged += len(held)
            yield held, self._logits(self._features[held], solution)


class LogisticRegression(LinearModel):
    """The linear model for one class an image."""

    def __init__(
        self,
        features: torch.Tensor,
        labels: torch.Tensor,
        weights: torch.Tensor,
        groups: Sequence[str] | None = None,
        has_bias: bool = True,
        prior: Linear | None = None,
    ) -> None:
        """`weights` has one for each class."""
        loss = functools.partial(functional.cross_entropy, weight=weights)
        super().__init__(features, labels, len(weights), loss, groups, has_bias, prior)

    def _parted(self, rows: torch.Tensor, is_held: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A class that was not learnt cannot be judged."""
        kept, held = super()._parted(rows, is_held)
        return kept, held[torch.isin(self._labels[held], self._labels[kept])]
