"""Turns an image file into upright RGB pixels of the size that a sweep trains on."""

import base64
import io
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from thawtune.spaces.framing import PLAIN, Framing, Levels

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500 * 10**6
_EXTENSIONS = ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm")
SUFFIXES = tuple(f".{extension}" for extension in _EXTENSIONS)
# Counted as images that cannot be read, so that nobody trains on half of their photos unawares.
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng", ".cr2", ".nef", ".arw")
PAD_COLOUR = (124, 116, 104)  # ImageNet's mean
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_THUMBNAIL = 160
_PANORAMA = 4  # times the shorter side
_CROP_MARGIN = 1.25  # random crops are cut from a picture this much larger than the result

# MAX_PIXELS is lower than the size at which Pillow warns, and refuses such an image by name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableError(Exception):
    """Says why an image cannot be used."""


class View(NamedTuple):
    """The square that a reader makes of each picture."""

    side: int
    fit: str  # crop, floor_crop, pad, or squash: the whole picture, from which random crops are cut later
    framing: Framing = PLAIN
    levels: Levels | None = None

    @classmethod
    def for_training(cls, image_size: int, fit: str, augment: str, framing: Framing = PLAIN) -> "View":
        if augment != "standard":
            return cls(image_size, fit, framing)
        return cls(math.ceil(image_size * _CROP_MARGIN), "pad" if fit == "pad" else "squash")

    @property
    def key(self) -> tuple[Any, ...]:
        """For hashes. Those in stored fingerprints are of the first two fields alone."""
        return self[:2] if (self.framing, self.levels) == (PLAIN, None) else self


def open_image(content: bytes) -> Image.Image:
    """Reads the header alone."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableError(f"more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableError("not a JPEG, PNG, WebP, BMP, GIF, TIFF or PPM image") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(str(error)) from None
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableError(f"more than {MAX_PIXELS:,} pixels")
    return image


def decode(content: bytes, side: int, levels: Levels | None = None) -> Image.Image:
    """Upright RGB. A large JPEG is decoded at a smaller scale, though at no less than three times `side`."""
    image = open_image(content)
    try:
        image.draft(None, (3 * side, 3 * side))
        image.load()
        return upright_rgb(image, levels)
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(str(error)) from None


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def upright_rgb(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    image = ImageOps.exif_transpose(image) or image
    if is_deep(image):
        # Pillow's own conversion clips deep pixels at 255, which turns nearly all of them white.
        pixels = np.asarray(image, dtype=np.float32)
        black, white = levels or (0, 65535 if image.mode != "F" else 1 if pixels.max() <= 1 else 255)
        pixels = np.nan_to_num(pixels, nan=black).clip(black, white) - black
        image = Image.fromarray(np.rint(pixels * (255 / (white - black))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def fitted(image: Image.Image, view: View) -> tuple[np.ndarray, float]:
    """The pixels of the view, and the true ratio of width to height of what they show."""
    side, (width, height) = view.side, image.size
    method = Image.Resampling[view.framing.interpolation.upper()]
    if view.fit == "squash":
        return np.asarray(image.resize((side, side), method)), width / height
    if view.fit == "pad":
        inner = [max(1, round(side * length / max(image.size))) for length in image.size]
        canvas = Image.new("RGB", (side, side), PAD_COLOUR)
        corner = ((side - inner[0]) // 2, (side - inner[1]) // 2)
        canvas.paste(image.resize((inner[0], inner[1]), method), corner)
        return np.asarray(canvas), 1.0
    short = view.framing.resized(side)
    wide, high = (short if view.framing.stretch else int(short * n / min(image.size)) for n in image.size)
    whole = math.floor if view.fit == "floor_crop" else round
    left, top = whole((wide - side) / 2), whole((high - side) / 2)
    right, bottom = left + side, top + side
    if view.framing != PLAIN and max(wide, high) <= _PANORAMA * short:  # to the bit as the libraries do it
        return np.asarray(image.resize((wide, high), method).crop((left, top, right, bottom))), 1.0
    # The same but for rounding, in one step that skips what is cut off.
    box = (left * width / wide, top * height / high, right * width / wide, bottom * height / high)
    return np.asarray(image.resize((side, side), method, box)), 1.0


def viewed(content: bytes, view: View) -> tuple[np.ndarray, float]:
    return fitted(decode(content, view.side, view.levels), view)


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """The whole picture, with a shorter side of at most `side`."""
    scale = side / min(image.size)
    size = (round(image.width * scale), round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR) if scale < 1 else image


def thumbnail_address(content: bytes, levels: Levels | None) -> str:
    """A small JPEG of the picture, for a page to hold."""
    image, small = decode(content, _THUMBNAIL, levels), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.info.clear()  # Pillow would copy a comment
    image.save(small, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(small.getvalue()).decode()
