"""The main directions of some images' features. Each mixes all the images, and so gives none of them away."""

import torch


def main_directions(centred: torch.Tensor, count: int) -> torch.Tensor:
    """Return the first principal components as rows, by way of the images' Gram matrix, which is small."""
    mixtures = torch.linalg.eigh((centred @ centred.T).double()).eigenvectors[:, -count:].float()
    return torch.linalg.qr(centred.T @ mixtures.flip(1)).Q.T
