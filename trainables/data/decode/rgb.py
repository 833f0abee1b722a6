"""Turns an opened image into upright sRGB with 8 bits.

The script in a model card holds a copy of this file, so it imports nothing from this package.
"""

import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

MAX_PIXELS = 300_000_000
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow refuses an image of twice this number
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)

_ORIENTATION = 274
_BITS = 258
_PLANAR = 284
_EXTRA_SAMPLES = 338  # tags
_BACKGROUNDS = (255, 0, 128)  # greys, in the order of preference
_MIN_CONTRAST = 40
_MAX_HIDDEN = 0.2  # the share of a picture that may look like its background


def to_rgb(
    image: Image.Image, levels: Sequence[float] | None = None, pages: Sequence[int] | None = None
) -> Image.Image:
    """Convert to RGB. `levels` are black and white where there are more than 8 bits. `pages` count from 1."""
    first_page = image.tell()
    pictures = []
    try:
        for index in page_indexes(image, pages):
            image.seek(index)
            pictures.append(_page_to_rgb(image, levels))
    finally:
        image.seek(first_page)
    if len(pictures) == 1:
        return pictures[0]
    channels = [picture.convert("L") for picture in pictures]
    if len(channels) == 2:
        channels.append(Image.new("L", channels[0].size))
    return Image.merge("RGB", channels)


def page_indexes(image: Any, pages: Sequence[int] | None) -> list[int]:
    """Return one page, or up to three that become red, green and blue. An animation gives its first frame."""
    may_have_pages = image.format == "TIFF" or (pages and image.format != "MPO")
    count = getattr(image, "n_frames", 1) if may_have_pages else 1
    if count == 1 or image.tell() > 0:
        return [image.tell()]
    if pages:
        if max(pages) > count:
            raise ValueError(f"it has {count} pages, and data.pages asks for page {max(pages)}")
        return [page - 1 for page in pages]
    areas = []
    are_grey = []
    for index in range(count):
        image.seek(index)
        areas.append(image.width * image.height)
        are_grey.append(image.mode != "P" and len(image.getbands()) == 1)
    image.seek(0)
    # Far smaller pages are previews, or the levels of a pyramid.
    full = [index for index, area in enumerate(areas) if 3 * area > max(areas)]
    are_channels = len(full) <= 3 and all(are_grey[index] and areas[index] == max(areas) for index in full)
    if len(full) > 1 and not are_channels:
        raise ValueError(f"it has {count} pages; choose one, or up to three as channels, with data.pages")
    return full


def stored_samples(page: Any) -> np.ndarray | None:
    """Return the numbers in the file, where Pillow's own conversion to RGB would spoil them."""
    if page.mode.startswith("I") or page.mode == "F":
        return np.asarray(page)
    is_undecoded = bool(getattr(page, "tile", None))
    if not is_undecoded or page.mode not in ("RGB", "RGBA"):
        return None
    # Pillow keeps the upper 8 of 16 bits, and divides the colours by a fourth band that is tagged so.
    if page.format == "PNG" and ";16" in page.tile[0][3]:
        import imagecodecs

        page.fp.seek(0)
        return np.asarray(imagecodecs.png_decode(page.fp.read()))
    if page.format == "TIFF" and (16 in page.tag_v2[_BITS] or page.tag_v2.get(_EXTRA_SAMPLES) == (1,)):
        import imagecodecs

        page.fp.seek(0)
        samples = np.asarray(imagecodecs.tiff_decode(page.fp.read(), page.tell()))
        if page.tag_v2.get(_PLANAR) == 2:
            samples = np.moveaxis(samples, 0, 2)
        return samples[:, :, : len(page.mode)]
    return None


def colours_of(samples: np.ndarray) -> np.ndarray:
    """Return the samples without their alpha channel."""
    has_alpha = samples.ndim == 3 and samples.shape[2] in (2, 4)
    return samples[:, :, :-1] if has_alpha else samples


def _to_8_bits(samples: np.ndarray, levels: Sequence[float] | None) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples
    colours = colours_of(samples).astype(np.float32)
    if levels:
        black, white = levels
    elif samples.dtype.kind == "f":
        black = 0
        white = 1 if np.nanmax(colours) <= 1 else 255
    else:
        black = 0
        white = 65535
    colours = np.nan_to_num(colours, nan=black, copy=False).clip(black, white) - black
    pixels = np.rint(colours * (255 / (white - black))).astype(np.uint8)
    if pixels.shape == samples.shape:
        return pixels
    return np.dstack([pixels, (samples[:, :, -1] // 257).astype(np.uint8)])


def _page_to_rgb(page: Image.Image, levels: Sequence[float] | None) -> Image.Image:
    image = page
    if (samples := stored_samples(page)) is not None:
        image = Image.fromarray(_to_8_bits(samples, levels))
        image.getexif()[_ORIENTATION] = page.getexif().get(_ORIENTATION, 1)
    image = ImageOps.exif_transpose(image) or image
    profile = page.info.get("icc_profile")
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    rgba = image.convert("RGBA")
    colours = _in_srgb(rgba.convert("L" if image.mode in ("L", "LA") else "RGB"), profile)
    sample_size = (min(rgba.width, 256), min(rgba.height, 256))
    sample = np.asarray(rgba.resize(sample_size, Image.Resampling.NEAREST), np.int16).reshape(-1, 4)
    if not _is_transparency(sample, is_tiff=page.format == "TIFF"):
        return colours
    background = Image.new("RGB", rgba.size, (_background(sample),) * 3)
    return Image.composite(colours, background, rgba.getchannel("A"))


def _is_transparency(sample: np.ndarray, is_tiff: bool) -> bool:
    """Return whether the fourth channel is transparency, and not a measured band such as near-infrared."""
    colours = sample[:, :3]
    alpha = sample[:, 3]
    if np.ptp(colours, axis=0).max() <= 2:  # all that there is to see is in that channel
        return True
    is_cut_out = alpha.any() and (alpha[alpha > 0] >= 250).mean() >= 0.75
    hidden = colours[alpha == 0]
    is_on_a_canvas = 5 * len(hidden) >= len(sample) and np.ptp(hidden, axis=0).max() <= 2
    # In a TIFF, an empty canvas is the part of an aerial tile that has no data.
    return bool(is_cut_out or (is_on_a_canvas and not is_tiff))


def _background(sample: np.ndarray) -> int:
    """Return the first grey against which the picture stands out."""
    colours = sample[:, :3]
    alpha = sample[:, 3].astype(float)
    hidden_shares = {}
    for grey in _BACKGROUNDS:
        blends_in = np.abs(colours - grey).max(axis=1) < _MIN_CONTRAST
        hidden_shares[grey] = alpha[blends_in].sum() / max(1, alpha.sum())
        if hidden_shares[grey] <= _MAX_HIDDEN:
            return grey
    return min(hidden_shares, key=hidden_shares.__getitem__)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    transform = _transform_to_srgb(profile, image.mode) if profile else None
    converted = image.convert("RGB") if transform is None else transform.apply(image)
    converted.info.clear()
    return converted


@functools.lru_cache(32)
def _transform_to_srgb(profile: bytes, mode: str) -> Any:
    """Return the profile's transform, or None if it changes nothing or is damaged.

    Viewers ignore those too.
    """
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * len(mode)))
    change = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
