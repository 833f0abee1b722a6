"""Chooses a kernel head's taps, kernel and penalty by the loss on held-out images, and solves it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from thawtune.trainables.data.loaders.split import limited_ids
from thawtune.trainables.heads.examples import ClassExamples
from thawtune.trainables.heads.kernel_head import join, rbf
from thawtune.trainables.heads.limits import CHOSEN_ON, MAX_LANDMARKS
from thawtune.trainables.heads.ridge import ExactRidge, NystromRidge, Rows, Solution
from thawtune.trainables.heads.stored_head import HeadSpec, Kernel, StoredHead
from thawtune.trainables.heads.taps import Tap

_MAX_TAPS = 4
_SHORTLIST = 10  # the taps that are tried together, the best when alone
_MIN_GAIN = 0.005  # of the loss, for which one more tap is worth reading
_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_FIRST_PENALTY: dict[Kernel, float] = {"linear": 0.3, "rbf": 0.1}
_STREAMED_ROWS = 1024

Batch = tuple[np.ndarray, list[torch.Tensor]]  # the ids that are readable, and each tap's features of them
ReadFeatures = Callable[[np.ndarray, Sequence[Tap]], Batch]


class SolvedHead(NamedTuple):
    head: StoredHead
    held_out_ids: np.ndarray
    held_out_logits: torch.Tensor  # of those images, each from a solution without its group
    loss: float  # of those logits


class _Fit(NamedTuple):
    loss: float
    scale: float
    penalty: float
    solution: Solution


class _Choice(NamedTuple):
    loss: float
    kernel: Kernel
    penalty: float
    places: list[int]  # of the taps among the candidates


def _kernel_values(kernel: Kernel, cosines: torch.Tensor) -> torch.Tensor:
    return rbf(cosines) if kernel == "rbf" else cosines + 1  # the 1 stands for a bias


class _Fitter:
    """Solves one regression at several penalties."""

    def __init__(self, ridge: ExactRidge | NystromRidge, examples: ClassExamples, ids: np.ndarray) -> None:
        self._ridge = ridge
        self._examples = examples
        self._ids = ids

    def at(self, penalty: float) -> _Fit:
        """Fit with this penalty, or the next larger one that the precision allows."""
        while (solution := self._ridge.solve(penalty)) is None:
            if penalty > _PENALTIES[-1]:
                raise FloatingPointError("the model's features are not finite")
            penalty *= 10
        loss, scale = self._examples.loss_and_scale(self._ids, solution.held_out)
        return _Fit(loss, scale, penalty, solution)

    def best_near(self, penalty: float) -> _Fit:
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


def _choose_taps(
    kernel: Kernel, cosines: list[torch.Tensor], examples: ClassExamples, ids: np.ndarray
) -> _Choice:
    """Begin with the best single tap, and add each next best that lowers the loss."""
    rows = examples.rows(ids)

    def fitter(places: list[int]) -> _Fitter:
        mean = torch.stack([cosines[place] for place in places]).mean(0)
        return _Fitter(ExactRidge(_kernel_values(kernel, mean), rows), examples, ids)

    penalty = _FIRST_PENALTY[kernel]
    alone = [fitter([place]).at(penalty).loss for place in range(len(cosines))]
    # Among equals the latest comes first, as it does where no image can be judged.
    order = sorted(range(len(cosines)), key=lambda place: (alone[place], -place))
    chosen = order[:1]
    least = alone[order[0]]
    for place in order[1:_SHORTLIST]:
        if len(chosen) == _MAX_TAPS:
            break
        loss = fitter([*chosen, place]).at(penalty).loss
        if loss < (1 - _MIN_GAIN) * least:
            chosen.append(place)
            least = loss
    best = fitter(chosen).best_near(penalty)
    return _Choice(best.loss, kernel, best.penalty, sorted(chosen))


def _choose(
    features: list[torch.Tensor], examples: ClassExamples, ids: np.ndarray, kernels: Sequence[Kernel]
) -> _Choice:
    cosines = []
    for values in features:
        units = join([values], [values.mean(0)])
        cosines.append(units @ units.T)
    choices = [_choose_taps(kernel, cosines, examples, ids) for kernel in kernels]
    return min(choices, key=lambda choice: choice.loss)


def _head_tensors(
    spec: HeadSpec, centres: list[torch.Tensor], landmarks: torch.Tensor, fit: _Fit, mean: torch.Tensor
) -> dict[str, torch.Tensor]:
    coefficients = fit.scale * fit.solution.coefficients
    tensors = {}
    for place, (tap, centre) in enumerate(zip(spec.taps, centres, strict=True)):
        tensors[f"pooling_{place}"] = tap.pooling_matrix()
        tensors[f"centre_{place}"] = centre
    if spec.kernel == "rbf":
        tensors["support"] = landmarks.half()
        tensors["weight"] = coefficients.T
        tensors["bias"] = fit.scale * mean
    else:
        tensors["weight"] = coefficients.T @ landmarks
        tensors["bias"] = fit.scale * mean + coefficients.sum(0)
    return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


def solve_head(
    read: ReadFeatures,
    candidates: Sequence[Tap],
    examples: ClassExamples,
    kernels: Sequence[Kernel] = ("linear", "rbf"),
) -> SolvedHead:
    """Solve the best head on these taps. Each image's features are read once.

    It raises a FloatingPointError if features are not finite.
    """
    every_id = np.arange(len(examples.labels))
    sample = limited_ids(examples.labels, CHOSEN_ON)
    ids, features = read(sample, candidates)
    choice = _choose(features, examples, ids, kernels)
    taps = tuple(candidates[place] for place in choice.places)
    features = [features[place] for place in choice.places]
    centres = [values.mean(0) for values in features]

    landmarks = join(features, centres)
    landmark_ids = limited_ids(examples.labels, MAX_LANDMARKS)
    if len(landmark_ids) > len(sample):
        more_ids, features = read(np.setdiff1d(landmark_ids, sample), taps)
        ids = np.concatenate([ids, more_ids])
        landmarks = torch.cat([landmarks, join(features, centres)])
    landmarks = landmarks.half().float()  # as they are stored
    kernel = _kernel_values(choice.kernel, landmarks @ landmarks.T)
    remaining = np.setdiff1d(every_id, landmark_ids)

    def others() -> Iterator[tuple[torch.Tensor, Rows]]:
        for part in np.array_split(remaining, math.ceil(len(remaining) / _STREAMED_ROWS)):
            part_ids, part_features = read(part, taps)
            cosines = join(part_features, centres) @ landmarks.T
            yield _kernel_values(choice.kernel, cosines), examples.rows(part_ids)

    rows = examples.rows(ids)
    ridge = NystromRidge(kernel, rows, others()) if len(remaining) else ExactRidge(kernel, rows)
    fitter = _Fitter(ridge, examples, ids)
    fit = fitter.at(choice.penalty) if len(every_id) == len(sample) else fitter.best_near(choice.penalty)

    spec = HeadSpec(kernel=choice.kernel, taps=taps, penalty=fit.penalty)
    head = StoredHead(spec, _head_tensors(spec, centres, landmarks, fit, examples.mean_target))
    places = examples.judged(ids)
    logits = fit.scale * (fit.solution.held_out + examples.mean_target)
    return SolvedHead(head, ids[places], logits.cpu()[places], fit.loss)
