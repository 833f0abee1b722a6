"""Carries an earlier model's kernel head on to new images: a regression learns only what it gets wrong."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from thawtune.trainables.data.loaders.split import limited_ids
from thawtune.trainables.inner_layers.known_images import IMAGES_A_CLUSTER
from thawtune.trainables.inner_layers.stored_head import StoredKernelHead
from thawtune.trainables.methods.probe.solver.examples import ClassExamples, Examples
from thawtune.trainables.methods.probe.solver.head_search import (
    ReadFeatures,
    SolvedKernelHead,
    in_parts,
    labelled_blocks,
)
from thawtune.trainables.methods.probe.solver.kernels import LinearKernel, QuadraticKernel, without_images
from thawtune.trainables.methods.probe.solver.limits import MAX_LANDMARKS, SCORED_AT_ONCE
from thawtune.trainables.methods.probe.solver.regression import Block, Fitter, output_tensors, set_up_ridge
from thawtune.trainables.methods.probe.solver.ridge import Rows


class _Prior:
    """Takes the earlier head's logits to the units of the regression, by a factor and an offset."""

    def __init__(self, logits: torch.Tensor, targets: torch.Tensor) -> None:
        centred = logits - logits.mean(0)
        self.factors = ((centred * targets).sum(0) / centred.square().sum(0).clamp(min=1e-12)).clamp(min=0)
        self.offsets = -self.factors * logits.mean(0)

    def of(self, logits: torch.Tensor) -> torch.Tensor:
        return self.factors * logits + self.offsets

    def corrections(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return targets - self.of(logits)


class _ClassPrior(_Prior):
    """Leaves the odds among the known classes as they were, unless an image of one of them says otherwise."""

    def __init__(self, logits: torch.Tensor, targets: torch.Tensor, class_shares: torch.Tensor) -> None:
        self._is_known = logits.abs().amax(0) > 0
        labels = targets.argmax(1)
        is_of_known = self._is_known[labels]
        right = logits.gather(1, labels[:, None])[is_of_known]
        factor = (right.sum() / logits[is_of_known].square().sum().clamp(min=1e-12)).clamp(min=0)
        self.factors = factor.expand(logits.shape[1])
        mean_share = class_shares[self._is_known].sum() / self._is_known.sum().clamp(min=1)
        self.offsets = (mean_share - class_shares) * self._is_known  # the regression adds the shares again
        self.unchanged = -class_shares * ~self._is_known  # the corrections for an image that it knows

    def corrections(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """An image of a new class lowers all known ones alike, by as much as the likeliest needs."""
        corrections = super().corrections(logits, targets)
        lowest = corrections.masked_fill(~self._is_known, torch.inf).amin(1, keepdim=True)
        is_of_new = ~self._is_known[targets.argmax(1)]
        return torch.where(is_of_new[:, None] & self._is_known, lowest, corrections)


def solve_on_top(
    earlier: StoredKernelHead, read: ReadFeatures, examples: Examples, typical: Sequence[torch.Tensor] = ()
) -> SolvedKernelHead:
    """Return one head that is the sum of `earlier` and a correction, with the same taps and kernel.

    `earlier` has a row for each of the new outputs, which is zero where it does not know one. `typical` has
    the features of images like those that it has learnt from. Without them, a new class would take over
    wherever the new data has no image of a known one.
    """
    earlier = without_images(earlier)
    spec = earlier.spec
    landmark_ids = limited_ids(examples.strata, MAX_LANDMARKS)
    ids, features = read(landmark_ids, spec.taps)
    examples.find_relatives(ids, features)
    head = earlier.module().to(features[0].device)
    kernel = QuadraticKernel(head.get_buffer("basis")) if head.is_quadratic else LinearKernel()

    def earlier_logits(inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([head.logits_of_joined(part) for part in inputs.split(SCORED_AT_ONCE)])

    first = Block(head.joined(features), examples.rows(ids))
    logits = earlier_logits(first.inputs)
    if isinstance(examples, ClassExamples):
        prior: _Prior = _ClassPrior(logits, first.rows.targets, examples.mean_target)
    else:
        prior = _Prior(logits, first.rows.targets)

    def corrections(block: Block) -> Block:
        targets = prior.corrections(earlier_logits(block.inputs), block.rows.targets)
        return Block(block.inputs, block.rows._replace(targets=targets))

    centres = [head.get_buffer(f"centre_{place}") for place in range(len(spec.taps))]
    remaining = np.setdiff1d(np.arange(len(examples.labels)), landmark_ids)
    blocks = labelled_blocks(in_parts(read, remaining, spec.taps), centres, examples)
    more: Iterator[Block] = map(corrections, blocks)
    if typical and isinstance(prior, _ClassPrior):
        inputs = head.joined([values.to(logits.device) for values in typical])
        groups = len(examples.labels) + torch.arange(len(inputs), device=inputs.device)
        weights = torch.full_like(inputs[:, 0], IMAGES_A_CLUSTER)
        more = itertools.chain(
            [Block(inputs, Rows(prior.unchanged.expand(len(inputs), -1), weights, groups))], more
        )
    landmarks, ridge = set_up_ridge(kernel, corrections(first), more, MAX_LANDMARKS)
    fit = Fitter(ridge, examples, ids, prior.of(logits)).best_near(spec.penalty)

    tensors = output_tensors(kernel, landmarks, fit)
    kept_shares = fit.factors * prior.factors
    tensors["weight"] = tensors["weight"] + kept_shares[:, None] * head.get_buffer("weight")
    tensors["bias"] = tensors["bias"] + fit.factors * prior.of(head.get_buffer("bias"))
    if head.is_quadratic:
        tensors["products"] = tensors["products"] + kept_shares[:, None, None] * head.get_buffer("products")
    summed = StoredKernelHead(spec.model_copy(update={"penalty": fit.penalty}), earlier.tensors | tensors)
    return SolvedKernelHead.of(summed, examples, ids, (ids, features), fit)
