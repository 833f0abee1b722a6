"""Takes an array or a tensor for a picture."""

from typing import Any

import numpy as np
from PIL import Image

from thawtune.spaces.data_version import Levels
from thawtune.spaces.errors import InputError


def array_to_image(picture: Any, where: str, levels: Levels | None = None) -> Image.Image:
    """Turn an array or a tensor into an image. `levels` are the scale of a grey one that is not uint8."""
    if isinstance(picture, Image.Image):
        return picture
    if is_tensor := hasattr(picture, "detach"):
        picture = picture.detach().cpu()
        picture = picture.float() if picture.is_floating_point() else picture  # NumPy has no bf16
    given = np.asarray(picture)
    pixels = given
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and (is_tensor or pixels.shape[2] not in (1, 3, 4)):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    is_share = pixels.dtype.kind == "f" and pixels.size and pixels.min() >= 0 and pixels.max() <= 1.001
    if pixels.ndim == 2 and pixels.size and pixels.dtype.kind in "iu" and pixels.dtype.itemsize in (2, 4):
        return Image.fromarray(pixels.astype(np.int32))
    if pixels.ndim == 2 and pixels.size and pixels.dtype.kind == "f" and levels and not is_share:
        return Image.fromarray(pixels.astype(np.float32))
    if is_share:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    has_colours = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if pixels.dtype != np.uint8 or not has_colours or not pixels.size:
        raise InputError(
            f"{where} must hold a PIL image, uint8 pixels or floats from 0 to 1; got {given.dtype} of shape "
            f"{given.shape}. Leave out Normalize: thawtune normalises for each model."
        )
    return Image.fromarray(pixels)
