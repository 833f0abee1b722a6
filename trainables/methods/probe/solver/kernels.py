"""The kernels that a head is solved with. Each folds its solution into weights that hold no image.

A kernel that compared new images with stored ones would ship the training images' features and labels.
"""

import math
from typing import NamedTuple

import torch

from thawtune.trainables.inner_layers.kernel_head import rbf
from thawtune.trainables.inner_layers.stored_head import StoredKernelHead
from thawtune.trainables.inner_layers.taps import main_directions

# The quadratic kernel's terms, which follow an RBF kernel's for the cosines that two images usually have.
_CONSTANT = 0.2
_LINEAR = 0.35
_SQUARE = 0.3
_MAX_DIRECTIONS = 512
_IMAGES_A_DIRECTION = 2
_MAX_PRODUCT_WEIGHTS = 2**23  # of all outputs together


class LinearKernel:
    @staticmethod
    def of_cosines(cosines: torch.Tensor) -> torch.Tensor:
        return cosines + 1  # the 1 stands for a bias

    def between(self, inputs: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        return self.of_cosines(inputs @ landmarks.T)

    def tensors(self, landmarks: torch.Tensor, coefficients: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return the tensors of a head that lead from its joined features to its outputs."""
        return {"weight": coefficients.T @ landmarks, "bias": coefficients.sum(0)}


class QuadraticKernel(NamedTuple):
    """Is linear in all features, and also has the products of their main directions."""

    basis: torch.Tensor

    @classmethod
    def of(cls, inputs: torch.Tensor, directions: int) -> "QuadraticKernel":
        return cls(main_directions(inputs, directions).half().float())  # as it is stored

    @staticmethod
    def of_cosines(cosines: torch.Tensor) -> torch.Tensor:
        """Return what the kernel would be with every direction. That is quick, and enough to choose taps."""
        return _CONSTANT + _LINEAR * cosines + _SQUARE * cosines.square()

    def between(self, inputs: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        in_basis = (inputs @ self.basis.T) @ (landmarks @ self.basis.T).T
        return _CONSTANT + _LINEAR * (inputs @ landmarks.T) + _SQUARE * in_basis.square()

    def tensors(self, landmarks: torch.Tensor, coefficients: torch.Tensor) -> dict[str, torch.Tensor]:
        main = landmarks @ self.basis.T
        products = torch.stack([(main.T * own) @ main for own in coefficients.T])
        return {
            "weight": _LINEAR * coefficients.T @ landmarks,
            "bias": _CONSTANT * coefficients.sum(0),
            "basis": self.basis.half(),
            "products": _SQUARE * products,
        }


SolvedKernel = LinearKernel | QuadraticKernel


def head_parameters(features: int, outputs: int, directions: int = 0) -> int:
    return (features + 1) * outputs + directions * (features + outputs * directions)


def direction_count(images: int, features: int, outputs: int, max_parameters: float = math.inf) -> int:
    """Return how many directions a quadratic head gets. It is 0 where not even one fits."""
    most = min(
        _MAX_DIRECTIONS, images // _IMAGES_A_DIRECTION, features, math.isqrt(_MAX_PRODUCT_WEIGHTS // outputs)
    )
    fitting = (n for n in range(most, 0, -1) if head_parameters(features, outputs, n) <= max_parameters)
    return next(fitting, 0)


def without_images(head: StoredKernelHead) -> StoredKernelHead:
    """Return a quadratic head that answers much as an RBF head of 0.6 does. Any other stays as it is."""
    if head.spec.kernel != "rbf":
        return head
    tensors = dict(head.tensors)
    landmarks = tensors.pop("support").float()
    outputs = rbf(landmarks @ landmarks.T) @ tensors["weight"].float().T
    images, features = landmarks.shape
    kernel = QuadraticKernel.of(landmarks, max(1, direction_count(images, features, outputs.shape[1])))
    among = kernel.between(landmarks, landmarks).double()
    # An RBF kernel is 1 between an image and itself. This kernel's shortfall acts as a penalty.
    among.diagonal().fill_(1.0)
    coefficients = torch.linalg.solve(among, outputs.double()).float()
    solved = kernel.tensors(landmarks, coefficients)
    solved["bias"] = solved["bias"] + tensors["bias"]
    solved = {name: tensor.contiguous() for name, tensor in solved.items()}
    return StoredKernelHead(head.spec.model_copy(update={"kernel": "quadratic"}), tensors | solved)
