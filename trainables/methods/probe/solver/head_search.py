"""Chooses a kernel head's taps, kernel and penalty by the loss on held-out images, and solves it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from thawtune.trainables.data.loaders.split import limited_ids
from thawtune.trainables.inner_layers.kernel_head import join
from thawtune.trainables.inner_layers.stored_head import HeadSpec, Kernel, StoredKernelHead
from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.methods.probe.solver.examples import Examples
from thawtune.trainables.methods.probe.solver.kernels import (
    LinearKernel,
    QuadraticKernel,
    SolvedKernel,
    direction_count,
    head_parameters,
)
from thawtune.trainables.methods.probe.solver.limits import CHOSEN_ON, MAX_LANDMARKS
from thawtune.trainables.methods.probe.solver.regression import (
    Block,
    Fit,
    Fitter,
    output_tensors,
    set_up_ridge,
)
from thawtune.trainables.methods.probe.solver.ridge import ExactRidge, Rows

_MAX_TAPS = 4
_SHORTLIST = 10  # the taps that are tried together, the best when alone
# A further tap is added only if it lowers the loss by this share.
_MIN_GAIN = 0.005
_FIRST_PENALTY: dict[Kernel, float] = {"linear": 0.3, "quadratic": 0.1}
# With fewer directions than this, a quadratic kernel is no better than a linear kernel.
_FEWEST_DIRECTIONS = 16
STREAMED_ROWS = 1024

Batch = tuple[np.ndarray, list[torch.Tensor]]  # the ids that are readable, and each tap's features of them
ReadFeatures = Callable[[np.ndarray, Sequence[Tap]], Batch]
# For the images on which nothing is judged. It may take a quicker and less exact way.
StreamFeatures = Callable[[np.ndarray, Sequence[Tap]], Iterator[Batch]]
# Yields further images to learn from: these taps' features of them, and their rows.
Teach = Callable[[Sequence[Tap]], Iterator[tuple[list[torch.Tensor], Rows]]]


class SolvedKernelHead(NamedTuple):
    head: StoredKernelHead
    held_out_ids: np.ndarray
    held_out_logits: torch.Tensor  # of those images, each from a solution without its group
    sample: Batch  # the images that were read first, with the features of its taps
    fit: Fit

    @classmethod
    def of(
        cls, head: StoredKernelHead, examples: Examples, ids: np.ndarray, sample: Batch, fit: Fit
    ) -> "SolvedKernelHead":
        """`ids` are those of the labelled landmarks."""
        places = examples.judged(ids)
        logits = fit.factors * fit.solution.held_out + fit.offsets
        tensors = {name: tensor.cpu().contiguous() for name, tensor in head.tensors.items()}
        return cls(StoredKernelHead(head.spec, tensors), ids[places], logits.cpu()[places], sample, fit)


class _Choice(NamedTuple):
    loss: float
    name: Kernel
    penalty: float
    places: list[int]  # of the taps among the candidates
    kernel: SolvedKernel


class _SizeLimit(NamedTuple):
    """Keeps a head within a number of parameters."""

    parameters: float
    sizes: list[int]  # of the candidate taps
    outputs: int
    images: int  # on which it is chosen

    def directions(self, places: list[int]) -> int:
        features = sum(self.sizes[place] for place in places)
        return direction_count(self.images, features, self.outputs, self.parameters)

    def allows(self, name: Kernel, places: list[int]) -> bool:
        features = sum(self.sizes[place] for place in places)
        if name == "linear":
            return head_parameters(features, self.outputs) <= self.parameters
        wanted = direction_count(self.images, features, self.outputs)
        return self.directions(places) >= max(1, min(wanted, _FEWEST_DIRECTIONS))


def _choose_taps(
    name: Kernel, cosines: list[torch.Tensor], examples: Examples, ids: np.ndarray, limit: _SizeLimit
) -> list[int]:
    """Begin with the best single tap, and add each next best that lowers the loss. None may fit."""
    rows = examples.rows(ids)
    of_cosines = LinearKernel.of_cosines if name == "linear" else QuadraticKernel.of_cosines

    def loss_with(places: list[int]) -> float:
        mean = torch.stack([cosines[place] for place in places]).mean(0)
        return Fitter(ExactRidge(of_cosines(mean), rows), examples, ids).at(_FIRST_PENALTY[name]).loss

    alone = {place: loss_with([place]) for place in range(len(cosines)) if limit.allows(name, [place])}
    if not alone:
        return []
    # Among equals the latest comes first, as it does where no image can be judged.
    order = sorted(alone, key=lambda place: (alone[place], -place))
    chosen = order[:1]
    least = alone[order[0]]
    for place in order[1:_SHORTLIST]:
        if len(chosen) == _MAX_TAPS or not limit.allows(name, [*chosen, place]):
            continue
        loss = loss_with([*chosen, place])
        if loss < (1 - _MIN_GAIN) * least:
            chosen.append(place)
            least = loss
    return sorted(chosen)


def _choose(
    features: list[torch.Tensor],
    examples: Examples,
    ids: np.ndarray,
    kernels: Sequence[Kernel],
    limit: _SizeLimit,
) -> _Choice:
    def joined(places: list[int]) -> torch.Tensor:
        return join([features[place] for place in places], [features[place].mean(0) for place in places])

    cosines = []
    for place in range(len(features)):
        units = joined([place])
        cosines.append(units @ units.T)
    choices = []
    for name in kernels:
        if places := _choose_taps(name, cosines, examples, ids, limit):
            inputs = joined(places)
            kernel = (
                LinearKernel() if name == "linear" else QuadraticKernel.of(inputs, limit.directions(places))
            )
            ridge = ExactRidge(kernel.between(inputs, inputs), examples.rows(ids))
            best = Fitter(ridge, examples, ids).best_near(_FIRST_PENALTY[name])
            choices.append(_Choice(best.loss, name, best.penalty, places, kernel))
    # A head that is as large as the network's own classifier is always allowed.
    own = _Choice(math.inf, "linear", _FIRST_PENALTY["linear"], [len(features) - 1], LinearKernel())
    return min(choices, key=lambda choice: choice.loss, default=own)


def labelled_blocks(
    batches: Iterator[Batch], centres: Sequence[torch.Tensor], examples: Examples
) -> Iterator[Block]:
    for readable, features in batches:
        yield Block(join(features, centres), examples.rows(readable))


def in_parts(read: ReadFeatures, ids: np.ndarray, taps: Sequence[Tap]) -> Iterator[Batch]:
    for start in range(0, len(ids), STREAMED_ROWS):
        yield read(ids[start : start + STREAMED_ROWS], taps)


def solve_kernel_head(
    read: ReadFeatures,
    candidates: Sequence[Tap],
    examples: Examples,
    kernels: Sequence[Kernel] = ("linear", "quadratic"),
    max_parameters: int | None = None,
    teach: Teach | None = None,
    stream: StreamFeatures | None = None,
) -> SolvedKernelHead:
    """Solve the best head on these taps. Each image's features are read once.

    It raises a FloatingPointError if features are not finite.
    """
    every_id = np.arange(len(examples.labels))
    sample = limited_ids(examples.strata, CHOSEN_ON)
    landmark_ids = limited_ids(examples.strata, MAX_LANDMARKS)
    ids, features = read(sample, candidates)
    # Grids keep the layout of a scene.
    grids = [values for tap, values in zip(candidates, features, strict=True) if tap.pooling == "grid"]
    examples.find_relatives(ids, grids or features)
    outputs = examples.rows(ids[:1]).targets.shape[1]
    sizes = [tap.size for tap in candidates]
    limit = _SizeLimit(max_parameters or math.inf, sizes, outputs, len(ids))
    choice = _choose(features, examples, ids, kernels, limit)
    taps = tuple(candidates[place] for place in choice.places)
    features = [features[place] for place in choice.places]
    chosen_on = (ids, features)
    centres = [values.mean(0) for values in features]

    inputs = join(features, centres)
    if len(landmark_ids) > len(sample):
        more_ids, features = read(np.setdiff1d(landmark_ids, sample), taps)
        ids = np.concatenate([ids, more_ids])
        inputs = torch.cat([inputs, join(features, centres)])
    teacher_labels = (Block(join(values, centres), rows) for values, rows in (teach(taps) if teach else ()))
    stream = stream or functools.partial(in_parts, read)
    remaining = labelled_blocks(stream(np.setdiff1d(every_id, landmark_ids), taps), centres, examples)
    landmarks, ridge = set_up_ridge(
        choice.kernel,
        Block(inputs, examples.rows(ids)),
        itertools.chain(teacher_labels, remaining),
        MAX_LANDMARKS,
    )
    fitter = Fitter(ridge, examples, ids)
    is_as_chosen = len(every_id) == len(sample) and teach is None
    fit = fitter.at(choice.penalty) if is_as_chosen else fitter.best_near(choice.penalty)

    tensors = output_tensors(choice.kernel, landmarks, fit)
    for place, (tap, centre) in enumerate(zip(taps, centres, strict=True)):
        tensors[f"pooling_{place}"] = tap.pooling_matrix()
        tensors[f"centre_{place}"] = centre
    spec = HeadSpec(kernel=choice.name, taps=taps, penalty=fit.penalty)
    return SolvedKernelHead.of(StoredKernelHead(spec, tensors), examples, ids, chosen_on, fit)
