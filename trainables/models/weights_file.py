"""Loads a user's file of weights into a model."""

import argparse
import math
import os
from typing import Any

import safetensors.torch
import torch
from torch import nn

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.layers import LayerMap

_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model")  # in the order that timm's loader has


def resample_positions(positions: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Resample a position embedding for an image with another number of patches."""
    from timm.layers import resample_abs_pos_embed

    positions = positions.reshape(1, *positions.shape[-2:]).float()
    special = positions.shape[1] - math.isqrt(positions.shape[1]) ** 2  # such as the class token
    side = math.isqrt(like.shape[-2] - special)
    return resample_abs_pos_embed(positions, [side, side], num_prefix_tokens=special).reshape(like.shape)


def is_position_embedding(name: str) -> bool:
    return "pos" in name and "embed" in name


def are_other_positions(name: str, found: Any, own: torch.Tensor) -> bool:
    """Return whether two position embeddings differ in nothing but their square of patches."""
    if not is_position_embedding(name) or not isinstance(found, torch.Tensor):
        return False
    if found.shape == own.shape or found.dim() < 2 or own.numel() != math.prod(own.shape[-2:]):
        return False
    special = found.shape[-2] - math.isqrt(found.shape[-2]) ** 2
    patches = own.shape[-2] - special
    return found.shape[-1] == own.shape[-1] and patches > 0 and math.isqrt(patches) ** 2 == patches


def _read(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise InputError(f"weights: {path} does not exist. Give pretrained, none or a file.")
    state: Any
    try:
        if path.lower().endswith(".safetensors"):
            state = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # a training script's arguments
                state = torch.load(path, map_location="cpu", weights_only=True)
        state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), dict)), state)
    except Exception:  # torch.load raises many kinds
        raise InputError(f"weights: {path} is neither safetensors nor a plain PyTorch state dict.") from None
    # DDP and ComposerClassifier each put `module.` before the names.
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def load_weights_file(model: nn.Module, path: str, layers: LayerMap) -> None:
    """Load everything but the classifier."""
    state = _read(path)
    fresh = (layers.classifier, *layers.twins)
    own = {key: value for key, value in model.state_dict().items() if key.rpartition(".")[0] not in fresh}
    found: dict[str, Any] = {key: state.get(key.removeprefix("module.")) for key in own}
    found |= {k: resample_positions(v, own[k]) for k, v in found.items() if are_other_positions(k, v, own[k])}
    wrong = [key for key in own if getattr(found[key], "shape", None) != own[key].shape]
    if wrong := [key for key in wrong if not key.endswith("num_batches_tracked")]:
        raise InputError(
            f"weights: {path} does not fit the model. Missing or of another shape: {first_few(wrong)}."
        )
    model.load_state_dict({key: value for key, value in found.items() if value is not None}, strict=False)
