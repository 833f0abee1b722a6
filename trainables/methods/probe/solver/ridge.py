"""Kernel ridge regression, with a prediction for each image from a solution that has not seen its group."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

_FOLDS = 5
# This is added to the diagonal of the landmarks' kernel, which is singular if two landmarks are alike.
_JITTER = 1e-3


class Rows(NamedTuple):
    """What a regression needs to know of some images, apart from their features."""

    targets: torch.Tensor  # image x output, with the mean taken off
    weights: torch.Tensor
    groups: torch.Tensor  # relatives share a number


class Solution(NamedTuple):
    coefficients: torch.Tensor  # landmark x output
    held_out: torch.Tensor  # landmark x output: each one's prediction, had its group been left out


class ExactRidge:
    """Solves with every image as a landmark. Time grows with the cube of their number."""

    def __init__(self, kernel: torch.Tensor, rows: Rows) -> None:
        self._kernel = kernel
        self._rows = rows
        # Groups of one size are left out in one batched step.
        order = rows.groups.argsort(stable=True)
        counts = rows.groups[order].unique_consecutive(return_counts=True)[1]
        sizes = counts.repeat_interleave(counts)
        self._members = [order[sizes == size].view(-1, size) for size in counts.unique().tolist()]

    def solve(self, penalty: float) -> Solution | None:
        """Return None if the penalty is too small for the precision."""
        rows = self._rows
        factor, failed = torch.linalg.cholesky_ex(self._kernel + torch.diag(penalty / rows.weights))
        if failed:
            return None
        inverse = torch.cholesky_inverse(factor)
        coefficients = inverse @ rows.targets
        # Without group g, its residuals would be the solution x of inverse[g, g] @ x = coefficients[g].
        residuals = torch.empty_like(coefficients)
        for members in self._members:
            blocks = inverse[members[:, :, None], members[:, None, :]]
            if members.shape[1] == 1:
                residuals[members] = coefficients[members] / blocks
            else:
                # Not `linalg.solve`: on several threads, MKL's batched LU fails for large groups.
                block_factors, failures = torch.linalg.cholesky_ex(blocks)
                if failures.any():
                    return None
                residuals[members] = torch.cholesky_solve(coefficients[members], block_factors)
        return Solution(coefficients, rows.targets - residuals)


class NystromRidge:
    """Solves within the span of some landmark images, in linear time and constant memory.

    Held-out predictions come from five folds of whole groups.
    """

    def __init__(
        self, kernel: torch.Tensor, landmarks: Rows, others: Iterable[tuple[torch.Tensor, Rows]]
    ) -> None:
        """`others` yields the remaining images in batches, each with its kernel against the landmarks."""
        count = len(kernel)
        self._identity = torch.eye(count, device=kernel.device)
        jittered = kernel.double() + _JITTER * kernel.diagonal().mean() * self._identity
        self._factor = torch.linalg.cholesky(jittered).float()
        self._products = kernel.new_zeros(_FOLDS, count, count)
        self._moments = kernel.new_zeros(_FOLDS, count, landmarks.targets.shape[1])
        self._folds = landmarks.groups % _FOLDS
        self._features = self._add(kernel, landmarks)
        for cross_kernel, rows in others:
            self._add(cross_kernel, rows)

    def _add(self, cross_kernel: torch.Tensor, rows: Rows) -> torch.Tensor:
        """Add images to the normal equations of their folds, and return their features."""
        features: torch.Tensor = torch.linalg.solve_triangular(self._factor, cross_kernel.T, upper=False).T
        for fold in range(_FOLDS):
            is_member = rows.groups % _FOLDS == fold
            weighted = (features[is_member] * rows.weights[is_member, None]).T
            self._products[fold].addmm_(weighted, features[is_member])
            self._moments[fold].addmm_(weighted, rows.targets[is_member])
        return features

    def _weights(self, folds: list[int], penalty: float) -> torch.Tensor | None:
        products = sum((self._products[fold] for fold in folds), penalty * self._identity)
        factor, failed = torch.linalg.cholesky_ex(products)
        moments = torch.stack([self._moments[fold] for fold in folds]).sum(0)
        return None if failed else torch.cholesky_solve(moments, factor)

    def solve(self, penalty: float) -> Solution | None:
        """Return None if the penalty is too small for the precision."""
        folds = list(range(_FOLDS))
        weights = self._weights(folds, penalty)
        if weights is None:
            return None
        held_out = torch.empty_like(weights)
        for fold in folds:
            without_fold = self._weights([other for other in folds if other != fold], penalty)
            if without_fold is None:
                return None
            is_member = self._folds == fold
            held_out[is_member] = self._features[is_member] @ without_fold
        return Solution(torch.linalg.solve_triangular(self._factor.T, weights, upper=True), held_out)
