"""The conversion to RGB that the models of releases up to 0.5 were trained with, and therefore keep.

The script in such a model's card holds a copy of this file, so it imports nothing from this package.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps


def to_rgb(image: Image.Image, levels: Sequence[float] | None = None) -> Image.Image:
    """Convert to RGB. `levels` are black and white in a grey image of more than 8 bits."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I") or image.mode == "F":
        pixels = np.asarray(image, dtype=np.float32)
        black, white = levels or (0, 65535 if image.mode != "F" else 1 if pixels.max() <= 1 else 255)
        pixels = np.nan_to_num(pixels, nan=black).clip(black, white) - black
        image = Image.fromarray(np.rint(pixels * (255 / (white - black))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
