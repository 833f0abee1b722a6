"""Solves a kernel head's regression on any number of images, once its taps and its kernel are chosen."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from thawtune.trainables.methods.probe.solver.examples import Examples
from thawtune.trainables.methods.probe.solver.kernels import SolvedKernel
from thawtune.trainables.methods.probe.solver.ridge import ExactRidge, NystromRidge, Rows, Solution

_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


class Block(NamedTuple):
    """Some images to learn from."""

    inputs: torch.Tensor  # their joined features
    rows: Rows

    def part(self, places: slice) -> "Block":
        return Block(self.inputs[places], Rows(*(values[places] for values in self.rows)))


class Fit(NamedTuple):
    loss: float
    factors: torch.Tensor
    offsets: torch.Tensor
    penalty: float
    solution: Solution  # its held-out predictions are those of the labelled landmarks


class Fitter:
    """Solves one regression at several penalties."""

    def __init__(
        self,
        ridge: ExactRidge | NystromRidge,
        examples: Examples,
        ids: np.ndarray,
        prior: torch.Tensor | float = 0.0,
    ) -> None:
        """`ids` are those of the first landmarks. `prior` is what has been taken off their targets."""
        self._ridge = ridge
        self._examples = examples
        self._ids = ids
        self._prior = prior

    def at(self, penalty: float) -> Fit:
        """Fit with this penalty, or the next larger one that the precision allows."""
        while (solution := self._ridge.solve(penalty)) is None:
            if penalty > _PENALTIES[-1]:
                raise FloatingPointError("the model's features are not finite")
            penalty *= 10
        held_out = solution.held_out[: len(self._ids)] + self._prior
        return Fit(*self._examples.judge(self._ids, held_out), penalty, solution._replace(held_out=held_out))

    def best_near(self, penalty: float) -> Fit:
        """Step from this penalty to smaller ones, or else to larger ones, for as long as the loss falls."""
        first = self.at(penalty)
        smaller = [other for other in reversed(_PENALTIES) if other < first.penalty]
        larger = [other for other in _PENALTIES if other > first.penalty]
        best = first
        for direction in (smaller, larger):
            for other in direction:
                fit = self.at(other)
                if not fit.loss < best.loss:
                    break
                best = fit
            if best is not first:
                break
        return best


def set_up_ridge(
    kernel: SolvedKernel, first: Block, more: Iterator[Block], max_landmarks: int
) -> tuple[torch.Tensor, ExactRidge | NystromRidge]:
    """Return the landmarks and the regression. They are all of `first`, and as many more as may be."""
    blocks = [first]
    room = max_landmarks - len(first.inputs)
    others: Iterator[Block] | None = None
    for block in more:
        if len(block.inputs) > room:
            room = max(room, 0)
            blocks.append(block.part(slice(room)))
            others = itertools.chain([block.part(slice(room, None))], more)
            break
        blocks.append(block)
        room -= len(block.inputs)
    landmarks = torch.cat([block.inputs for block in blocks])
    rows = Rows(*map(torch.cat, zip(*(block.rows for block in blocks), strict=True)))
    among_landmarks = kernel.between(landmarks, landmarks)
    if others is None:
        return landmarks, ExactRidge(among_landmarks, rows)
    streamed = ((kernel.between(block.inputs, landmarks), block.rows) for block in others)
    return landmarks, NystromRidge(among_landmarks, rows, streamed)


def output_tensors(kernel: SolvedKernel, landmarks: torch.Tensor, fit: Fit) -> dict[str, torch.Tensor]:
    """Return the tensors of a head that lead from its joined features to its logits."""
    tensors = kernel.tensors(landmarks, fit.factors * fit.solution.coefficients)
    return tensors | {"bias": tensors["bias"] + fit.offsets}
