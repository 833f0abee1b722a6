"""Turns an image file into upright RGB pixels of the size that a sweep trains on."""

import base64
import contextlib
import io
import math
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from thawtune.spaces.augmentation import Augmentation
from thawtune.spaces.data_version import DEFAULT_DECODING, DataVersion, DecodeSpec
from thawtune.spaces.resize import CENTRE_SQUARE, ResizeSpec
from thawtune.trainables.data.decode import rgb, rgb_v1
from thawtune.trainables.data.decode.rgb import MAX_PIXELS

MAX_FILE_BYTES = 500 * 10**6
_EXTENSIONS = ("jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm")
SUFFIXES = tuple(f".{extension}" for extension in _EXTENSIONS)
# Counted as images that cannot be read, so that nobody trains on half of their photos unawares.
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng", ".cr2", ".nef", ".arw")
PAD_COLOUR = (124, 116, 104)  # ImageNet's mean
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
# A picture is a panorama if its longer side is over this many times its shorter side.
_PANORAMA = 4
_CROP_MARGIN = 1.25  # random crops are cut from a picture this much larger than the result
# A process holds only one decoded image of more pixels than this at a time.
_LARGE = 50_000_000
_one_large_image = threading.Lock()

# MAX_PIXELS is the limit, and an image past it is refused by name.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableError(Exception):
    """Says why an image cannot be used."""


class View(NamedTuple):
    """The square that a reader makes of each picture."""

    side: int
    # crop, floor_crop, pad, stretch, or squash: the whole picture, from which random crops are cut later
    fit: str
    resize: ResizeSpec = CENTRE_SQUARE
    decoding: DecodeSpec = DEFAULT_DECODING

    def for_training(self, augmentation: Augmentation) -> "View":
        """Return the view from which this augmentation makes pictures of this view's size."""
        if augmentation.distortion != "crop":
            return self
        fit = self.fit if self.fit in ("pad", "stretch") else "squash"
        return View(math.ceil(self.side * _CROP_MARGIN), fit, CENTRE_SQUARE, self.decoding)

    @property
    def key(self) -> tuple[Any, ...]:
        """The view's part of a hash. It has fewer fields for data that is read by earlier rules."""
        if self.decoding.version >= DataVersion.V3:
            return self
        if (self.resize, self.decoding.levels) == (CENTRE_SQUARE, None):
            return self.side, self.fit
        return self.side, self.fit, self.resize, self.decoding.levels


def open_image(content: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Open an image, reading only its header."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableError(f"more than {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableError("not a JPEG, PNG, WebP, BMP, GIF, TIFF or PPM image") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(str(error)) from None
    if image.width * image.height > max_pixels:
        raise UnreadableError(f"more than {max_pixels:,} pixels")
    return image


@contextlib.contextmanager
def decoded(content: bytes, side: int, decoding: DecodeSpec = DEFAULT_DECODING) -> Iterator[Image.Image]:
    """Upright RGB, for the block to make something small of.

    A large JPEG is decoded at a smaller scale, though at no less than three times `side`.
    """
    image = open_image(content)
    pixels = image.width * image.height
    image.draft(None, (3 * side, 3 * side))
    if not image.info.get("progressive"):  # whose decoder holds the whole picture at any scale
        pixels = image.width * image.height
    with _one_large_image if pixels > _LARGE else contextlib.nullcontext():
        picture = upright_rgb(image, decoding)
        image.close()
        yield picture


def upright_rgb(image: Image.Image, decoding: DecodeSpec) -> Image.Image:
    try:
        if decoding.version < DataVersion.V3:
            return rgb_v1.to_rgb(image, decoding.levels)
        return rgb.to_rgb(image, decoding.levels, decoding.pages)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(str(error)) from None


def _crop_geometry(size: tuple[int, int], view: View) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the size that a picture is scaled to, and the corner of the square that is then cut out."""
    short = view.resize.resized(view.side)
    wide, high = (short if view.resize.stretch else int(short * n / min(size)) for n in size)
    whole = math.floor if view.fit == "floor_crop" else round
    return (wide, high), (whole((wide - view.side) / 2), whole((high - view.side) / 2))


def view_box(size: tuple[int, int], view: View) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of the view within a picture. With padding it sticks out."""
    width, height = size
    if view.fit in ("squash", "stretch"):
        return 0, 0, width, height
    if view.fit == "pad":
        longer = max(size)
        return (width - longer) / 2, (height - longer) / 2, (width + longer) / 2, (height + longer) / 2
    (wide, high), (left, top) = _crop_geometry(size, view)
    right = left + view.side
    bottom = top + view.side
    return left * width / wide, top * height / high, right * width / wide, bottom * height / high


def resize_to_view(image: Image.Image, view: View) -> tuple[np.ndarray, float]:
    """Return the pixels of the view, and the true ratio of width to height of what they show."""
    side = view.side
    (width, height) = image.size
    method = Image.Resampling[view.resize.interpolation.upper()]
    if view.fit == "squash":
        return np.asarray(image.resize((side, side), method)), width / height
    if view.fit == "stretch":
        return np.asarray(image.resize((side, side), method)), 1.0
    if view.fit == "pad":
        inner = [max(1, round(side * length / max(image.size))) for length in image.size]
        canvas = Image.new("RGB", (side, side), PAD_COLOUR)
        corner = ((side - inner[0]) // 2, (side - inner[1]) // 2)
        canvas.paste(image.resize((inner[0], inner[1]), method), corner)
        return np.asarray(canvas), 1.0
    (wide, high), (left, top) = _crop_geometry(image.size, view)
    is_panorama = max(wide, high) > _PANORAMA * view.resize.resized(side)
    if view.resize != CENTRE_SQUARE and not is_panorama:  # to the bit as the libraries do it
        return np.asarray(image.resize((wide, high), method).crop((left, top, left + side, top + side))), 1.0
    # The same but for rounding, in one step that skips what is cut off.
    return np.asarray(image.resize((side, side), method, view_box(image.size, view))), 1.0


def decode_to_view(content: bytes, view: View) -> tuple[np.ndarray, float]:
    with decoded(content, view.side, view.decoding) as image:
        return resize_to_view(image, view)


def shrink(image: Image.Image, side: int) -> Image.Image:
    """Return the whole picture, with a shorter side of at most `side`."""
    scale = side / min(image.size)
    size = (round(image.width * scale), round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR) if scale < 1 else image


def thumbnail(content: bytes, decoding: DecodeSpec, side: int) -> Image.Image:
    """Return the whole picture, with no side longer than `side`."""
    with decoded(content, side, decoding) as image:
        image.thumbnail((side, side))
    return image


def jpeg_bytes(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.info.clear()  # Pillow would copy a comment
    image.save(content, "JPEG", quality=80)
    return content.getvalue()


def jpeg_address(image: Image.Image) -> str:
    """Return the picture as a page can hold it."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg_bytes(image)).decode()
