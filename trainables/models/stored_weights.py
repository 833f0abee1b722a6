"""Reads a model's weights from a run folder."""

import torch

from thawtune.spaces.errors import DamagedFileError, InputError
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.models.info import ModelInfo


def read_initial_weights(folder: Folder, info: ModelInfo) -> dict[str, torch.Tensor]:
    """Read the weights that every trial starts from. A checkpoint holds only what differs from them."""
    weights: dict[str, torch.Tensor] = {}
    for name in (info.shared_weights_file, info.weights_file):
        if name is None:
            continue
        try:
            weights |= read_tree(folder, name)
        except (FileNotFoundError, DamagedFileError):
            raise InputError(
                f"{folder / name} is missing or damaged. Copy the run folder's inputs/ again."
            ) from None
    return weights
