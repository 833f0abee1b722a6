"""The input that each library's models were trained for. It is kept under timm's name, `pretrained_cfg`."""

from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from thawtune.spaces.errors import InputError
from thawtune.spaces.resize import ResizeSpec
from thawtune.trainables.data.decode.image import View, resize_to_view

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_CONVNEXT_STRETCHES_FROM = 384
# Every known processor's crop keeps at least this share of the resized picture's side.
_MIN_SHARE = 0.75
_ROUNDING = 0.3  # of 255


def timm_settings(mean: Any, std: Any, resize: ResizeSpec) -> dict[str, Any]:
    crop = {"crop_pct": resize.crop_fraction, "crop_mode": "squash" if resize.stretch else "center"}
    return {"mean": tuple(mean), "std": tuple(std), "interpolation": resize.interpolation} | crop


def _stated_input(model: nn.Module) -> Any:
    return next(filter(None, (vars(module).get("pretrained_cfg") for module in model.modules())), {})


def hides_its_input(model: nn.Module) -> bool:
    """Return whether it holds a network of transformers, whose mean and deviation only a processor knows."""
    libraries = {type(module).__module__.partition(".")[0] for module in model.modules()}
    return "transformers" in libraries and not _stated_input(model)


def wanted_input(model: nn.Module) -> dict[str, Any]:
    """Return the input that a model asks for, as fields of `ModelInfo`. The default is ImageNet's."""
    settings = _stated_input(model)
    # Above 1, timm would put a black border around the picture.
    share = min(1.0, settings.get("crop_pct") or 1.0)
    resize = ResizeSpec(
        share, settings.get("interpolation", "bilinear"), settings.get("crop_mode") == "squash"
    )
    colours = {key: tuple(settings.get(key, usual)) for key, usual in _IMAGENET.items()}
    return colours | {"resize": resize, "bgr": settings.get("bgr", False)}


def of_torchvision(model: Any, weights: Any) -> dict[str, Any]:
    own = weights.transforms()
    resize = ResizeSpec.of_sizes(own.crop_size[0], own.resize_size[0], own.interpolation.value)
    if not hasattr(model, "transform_input"):
        return timm_settings(own.mean, own.std, resize)
    # GoogLeNet and Inception undo ImageNet's normalisation, but only if they are built with their weights.
    model.transform_input = False
    return timm_settings([0.5] * 3, [0.5] * 3, resize)


def of_processor(processor: Any) -> dict[str, Any]:
    """Measured on pictures, since each processor has settings of its own and its own use for them."""
    flat = [Image.new("RGB", (256, 256), colour) for colour in ("black", "white", "red")]
    outputs = [_processed(processor, picture) for picture in flat]
    black, white, red = (output.mean((0, 1)) for output in outputs)
    spread = white - black
    if not (spread > 0).all():
        raise _unmatched(processor, "it scales each picture's colours in its own way")
    mean, std = (
        [round(value, 5) + 0.0 for value in values.tolist()] for values in (-black / spread, 1 / spread)
    )
    bgr = bool(((red - black) / spread).argmax() == 2)

    side = len(outputs[0])
    cells = np.random.default_rng(0).integers(40, 216, (6, 9, 3), dtype=np.uint8)
    picture = Image.fromarray(cells).resize((3 * side, 2 * side), Image.Resampling.BICUBIC)
    theirs = (_processed(processor, picture) - black) / spread * 255
    left = (theirs.shape[1] - side) // 2  # one that keeps the picture's shape is compared in the middle
    theirs = theirs[:, left : left + side, :: -1 if bgr else 1]
    if theirs.shape != (side, side, 3):
        raise _unmatched(processor, "the size of its output varies")
    return timm_settings(mean, std, _matching_resize(processor, picture, theirs)) | {"bgr": bgr}


def _unmatched(processor: Any, why: str) -> InputError:
    return InputError(
        f"model: thawtune cannot prepare images as {type(processor).__name__} does, since {why}. "
        "Choose another model, or build it in a factory."
    )


def _processed(processor: Any, picture: Image.Image) -> np.ndarray:
    """Return the processor's output as row, column, channel."""
    pixels = processor(picture, return_tensors="pt").get("pixel_values")
    if pixels is None or pixels.dim() != 4 or pixels.shape[1] != 3:
        raise _unmatched(processor, "its output is not a picture with three colours")
    return np.asarray(pixels[0].double().permute(1, 2, 0))


def _declared_resize(processor: Any, side: int) -> ResizeSpec:
    """Return the resize that these settings mean to most processors."""
    size = dict(processor.size or {})
    interpolation = Image.Resampling(int(processor.resample or 0)).name.lower()
    is_convnext = hasattr(processor, "crop_pct") and not getattr(processor, "do_center_crop", None)
    if is_convnext and side >= _CONVNEXT_STRETCHES_FROM:
        return ResizeSpec(1.0, interpolation, True)
    stretch = not size.get("shortest_edge")
    if share := getattr(processor, "crop_pct", None):
        return ResizeSpec(min(1.0, share), interpolation, stretch)
    resized = size.get("shortest_edge") or size.get("height") or side
    return ResizeSpec.of_sizes(side, resized, interpolation, stretch)


def _matching_resize(processor: Any, picture: Image.Image, theirs: np.ndarray) -> ResizeSpec:
    """Return the resize that turns the picture into `theirs`, to within a pixel."""
    side = len(theirs)
    one_pixel = float(np.abs(np.diff(theirs, axis=1)).mean())  # the error of a shift by that much

    def error(resize: ResizeSpec) -> float:
        return float(np.abs(resize_to_view(picture, View(side, "floor_crop", resize))[0] - theirs).mean())

    declared = _declared_resize(processor, side)
    if error(declared) <= _ROUNDING + one_pixel / 4:
        return declared
    others = (
        ResizeSpec.of_sizes(side, resized, declared.interpolation, stretch)
        for resized in range(side, round(side / _MIN_SHARE))
        for stretch in (False, True)
    )
    best = min((declared, *others), key=error)
    if error(best) > _ROUNDING + one_pixel:
        raise _unmatched(processor, "it does more than resize and crop the centre")
    return best
