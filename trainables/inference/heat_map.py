"""Draws over a picture where a model has found its evidence."""

import itertools

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from thawtune.spaces.errors import InputError, suggest
from thawtune.trainables.data.decode.image import resize_to_view, view_box
from thawtune.trainables.inference.pictures import Picture, with_image
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.problems.names import matched_names

# The picture is cut into this many cells on each side. A window covers two by two cells, and moves by one.
_CELLS = 8
_WINDOWS_A_CELL = 4
# A place gets the full heat if hiding it lowers the output by this share.
_CLEAR_DROP = 0.1
_BATCH_PIXELS = 16 * 168**2
_MAX_SIDE = 1024
_COLD_BRIGHTNESS = 0.6
_UNSEEN_BRIGHTNESS = 0.25  # of what the model's crop cuts off
_MAX_OPACITY = 0.65
_WARM = np.array([255, 0, 0])
_HOT = np.array([255, 230, 0])

Box = tuple[float, float, float, float]


def _windows(size: int) -> torch.Tensor:
    """Return window x 1 x row x column, true within each window.

    The outer ones stick out of the picture, so that every cell lies in four.
    """
    edges = [0, *np.linspace(0, size, _CELLS + 1).round().astype(int), size]
    spans = [slice(start, stop) for start, stop in zip(edges, edges[2:], strict=False)]
    windows = torch.zeros(len(spans) ** 2, 1, size, size, dtype=torch.bool)
    for window, (rows, columns) in zip(windows, itertools.product(spans, spans), strict=True):
        window[0, rows, columns] = True
    return windows


@torch.no_grad()
def occlusion_heat(model: Predictor, image: torch.Tensor, output: int) -> np.ndarray:
    """Return a value from 0 to 1 for each pixel. `image` is a batch of one input."""
    size = image.shape[-1]
    task = model.card.problem.task

    def scores(images: torch.Tensor) -> torch.Tensor:
        logits = model(images).double().cpu()  # a number may lie far from 0
        # A class gains only by its lead over the others.
        return logits[:, output] - logits.mean(1) if task == "multiclass" else logits[:, output]

    windows = _windows(size)
    fill = image.cpu().flatten(2).median(2).values[:, :, None, None].to(image.device)  # its typical colour
    batches = windows.to(image.device).split(max(1, _BATCH_PIXELS // size**2))
    whole = scores(image)
    drops = whole - torch.cat([scores(torch.where(hidden, fill, image)) for hidden in batches])
    drops = drops.abs() if task == "regression" else drops.relu()  # a number rests on what lowers it, too
    cells = functional.adaptive_avg_pool2d(torch.tensordot(drops, windows.double(), 1)[None], _CELLS)
    heat = functional.interpolate(cells, size, mode="bicubic")[0, 0].clamp(min=0)
    # Where no place matters much, the map stays faint. Otherwise it would show noise as evidence.
    least = 0.0 if task == "regression" else _WINDOWS_A_CELL * _CLEAR_DROP * float(whole.abs())
    return np.asarray((heat / max(float(heat.max()), least, 1e-12)).float().numpy())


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
