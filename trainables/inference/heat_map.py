"""Draws over a picture where a model has found its evidence."""

import numpy as np
import torch
from PIL import Image

from thawtune.spaces.errors import InputError, suggest
from thawtune.trainables.data.decode.image import resize_to_view, view_box
from thawtune.trainables.inference.occlusion import occlusion_heat
from thawtune.trainables.inference.pictures import Picture, with_image
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.problems.names import matched_names

_MAX_SIDE = 1024
_COLD_BRIGHTNESS = 0.6
_UNSEEN_BRIGHTNESS = 0.25  # of what the model's crop cuts off
_MAX_OPACITY = 0.65
_WARM = np.array([255, 0, 0])
_HOT = np.array([255, 230, 0])

Box = tuple[float, float, float, float]


def _output(model: Predictor, image: torch.Tensor, label: str | None) -> int:
    problem = model.card.problem
    if label is None:
        with torch.no_grad():
            return 0 if problem.task == "regression" else int(model(image).argmax())
    noun = problem.nouns[0]
    try:
        return matched_names({str(label)}, problem.classes, noun)[str(label)]
    except InputError:
        hint = suggest(str(label), problem.classes)
        raise InputError(f"label: the model has no {noun} called {label!r}. {hint}") from None


def _on_picture(square: np.ndarray, box: Box, size: tuple[int, int]) -> np.ndarray:
    """Put values that cover the `box` in their place on a picture of this size. The rest is 0."""
    left, top, right, bottom = box
    across = len(square) / (right - left)
    down = len(square) / (bottom - top)
    extent = (-left * across, -top * down, (size[0] - left) * across, (size[1] - top) * down)
    placed = Image.fromarray(square).transform(
        size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    return np.asarray(placed)


def _overlay(picture: Image.Image, heat: np.ndarray, is_seen: np.ndarray) -> Image.Image:
    heat = heat[:, :, None]
    brightness = np.where(
        is_seen[:, :, None], _COLD_BRIGHTNESS + (1 - _COLD_BRIGHTNESS) * heat, _UNSEEN_BRIGHTNESS
    )
    colour = _WARM + (_HOT - _WARM) * heat**2
    opacity = _MAX_OPACITY * heat
    mixed = (1 - opacity) * brightness * np.asarray(picture) + opacity * colour
    return Image.fromarray(mixed.round().astype(np.uint8))


def explained(model: Predictor, picture: Picture, label: str | None) -> Image.Image:
    """Return the whole picture under its heat map. Its `info` has the `label` and the `heat`."""
    view = model.card.view

    def prepared(image: Image.Image) -> tuple[np.ndarray, Image.Image]:
        small = image.copy()
        small.thumbnail((_MAX_SIDE, _MAX_SIDE))
        return resize_to_view(image, view)[0], small

    pixels, whole = with_image(picture, view, prepared)
    image = model.normalised(np.array(pixels[None]))
    output = _output(model, image, label)
    square = occlusion_heat(model, image, output)
    box = view_box(whole.size, view)
    heat = _on_picture(square, box, whole.size)
    result = _overlay(whole, heat, _on_picture(np.ones_like(square), box, whole.size) > 0)
    result.info |= {"label": model.card.classes[output], "heat": heat}
    return result
