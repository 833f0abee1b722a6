"""What trials and probes share about their loss. Needs no Composer."""

import numpy as np
import torch


class Diverged(Exception):
    """The loss is not finite."""


def class_weights(kind: str, counts: np.ndarray, device: str = "cpu") -> torch.Tensor | None:
    """Scaled to a mean of 1 over the training images, so that they leave the size of the loss alone."""
    if kind == "none":
        return None
    weights = np.maximum(counts, 1) ** (-1.0 if kind == "balanced" else -0.5)
    return torch.tensor(weights * counts.sum() / (weights * counts).sum(), dtype=torch.float32, device=device)
