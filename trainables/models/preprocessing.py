"""The input that each library's models were trained for. It is kept under timm's name, `pretrained_cfg`."""

from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from thawtune.spaces.framing import Framing

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CONVNEXT_STRETCHES_FROM = 384


def timm_settings(mean: Any, std: Any, framing: Framing) -> dict[str, Any]:
    crop = {"crop_pct": framing.share, "crop_mode": "squash" if framing.stretch else "center"}
    return {"mean": tuple(mean), "std": tuple(std), "interpolation": framing.interpolation} | crop


def wanted_input(model: nn.Module) -> dict[str, Any]:
    """The `mean`, `std` and `framing` that a model in it asks for; else ImageNet's and the centre square."""
    settings: Any = next(filter(None, (vars(m).get("pretrained_cfg") for m in model.modules())), {})
    # Above 1, timm would put a black border around the picture.
    share = min(1.0, settings.get("crop_pct") or 1.0)
    framing = Framing(share, settings.get("interpolation", "bilinear"), settings.get("crop_mode") == "squash")
    return {key: tuple(settings.get(key, usual)) for key, usual in _IMAGENET.items()} | {"framing": framing}


def of_torchvision(model: Any, weights: Any) -> dict[str, Any]:
    own = weights.transforms()
    framing = Framing.of_sizes(own.crop_size[0], own.resize_size[0], own.interpolation.value)
    if not hasattr(model, "transform_input"):
        return timm_settings(own.mean, own.std, framing)
    # GoogLeNet and Inception undo ImageNet's normalisation, but only if they are built with their weights.
    model.transform_input = False
    return timm_settings([0.5] * 3, [0.5] * 3, framing)


def of_processor(processor: Any) -> dict[str, Any]:
    """The colours go by what it makes of a black and a white picture, as each has its own settings."""
    pictures = [np.full((256, 256, 3), value, np.uint8) for value in (0, 255)]
    pixels = processor(pictures, return_tensors="pt")["pixel_values"]
    black, white = pixels.double().mean((2, 3))
    mean, std = (
        [round(value, 5) + 0.0 for value in values.tolist()]
        for values in (-black / (white - black), 1 / (white - black))
    )
    size, side = dict(processor.size or {}), pixels.shape[-1]
    interpolation = Image.Resampling(int(processor.resample)).name.lower()
    is_convnext = hasattr(processor, "crop_pct") and not getattr(processor, "do_center_crop", None)
    if is_convnext and side >= _CONVNEXT_STRETCHES_FROM:
        return timm_settings(mean, std, Framing(1.0, interpolation, True))
    stretch = not size.get("shortest_edge")
    if share := getattr(processor, "crop_pct", None):
        return timm_settings(mean, std, Framing(share, interpolation, stretch))
    resized = size.get("shortest_edge") or size.get("height") or side
    return timm_settings(mean, std, Framing.of_sizes(side, resized, interpolation, stretch))
