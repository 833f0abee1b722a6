"""Looks at a sample of a data set to settle its decoding: above all, one scale for more than 8 bits."""

from collections.abc import Iterator, Sequence

import numpy as np

from thawtune.spaces.data_version import DecodeSpec, Levels
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode import rgb
from thawtune.trainables.data.decode.image import UnreadableError, open_image
from thawtune.trainables.data.sources.listing import Entry, Listing

_SAMPLE_SIZES = {"decoded": 256, "shards": 4}  # by reader: the images in which a deep one is looked for
_MEASURED = 1000
_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# This share of an image's pixels is ignored at either end, such as a sensor's hot pixels.
_OUTLIERS = 0.001
_UNREADABLE = (UnreadableError, OSError, ValueError, SyntaxError, RuntimeError, EOFError)


def evenly_spaced(entries: Sequence[Entry], most: int) -> Sequence[Entry]:
    return entries[:: max(1, -(-len(entries) // most))]


def measure_decoding(entries: Sequence[Entry], listing: Listing, data: Data) -> DecodeSpec:
    if listing.reader not in _SAMPLE_SIZES:  # its pixels are decoded, and the model has to keep their way
        return listing.decoding or DecodeSpec()
    sample = evenly_spaced(entries, _SAMPLE_SIZES[listing.reader])
    pages = data.pages or (listing.decoding.pages if listing.decoding else None)
    if pages is None:
        _refuse_animations(sample)
    has_deep_images = any(_ranges(sample, pages))
    levels = _levels(list(_ranges(evenly_spaced(entries, _MEASURED), pages))) if has_deep_images else None
    return DecodeSpec(levels, pages)


def _refuse_animations(entries: Sequence[Entry]) -> None:
    """Refuse a data set of animations, whose first frames may not show the class. A stray one is allowed."""
    animated = []
    for entry in entries:
        try:
            image = open_image(entry.read())
            if image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
                animated.append(entry.shown)
        except _UNREADABLE:
            continue
    if 2 * len(animated) > len(entries):
        raise InputError(
            f"data.pages: most images are animations, such as {animated[0]}. Choose the frame to train on, "
            "as in data.pages: 1, or up to three as channels."
        )


def _ranges(entries: Sequence[Entry], pages: Sequence[int] | None) -> Iterator[Levels | None]:
    """Yield the darkest and the brightest value of each page. None stands for a page of 8 bits."""
    for entry in entries:
        try:
            image = open_image(entry.read())
            for index in rgb.page_indexes(image, pages):
                image.seek(index)
                samples = rgb.stored_samples(image)
                if samples is None or samples.dtype == np.uint8:
                    yield None
                    continue
                colours = rgb.colours_of(samples)
                if (finite := colours[np.isfinite(colours)]).size:
                    low, high = np.quantile(finite, [_OUTLIERS, 1 - _OUTLIERS], method="nearest").tolist()
                    yield float(low), float(high)
        except _UNREADABLE:  # it is named when it is decoded
            continue


def _levels(ranges: list[Levels | None]) -> Levels | None:
    """Return the smallest usual range that holds the pixels, or their own if they fill little of it."""
    if not (deep := [found for found in ranges if found is not None]):
        return None
    low = min(low for low, _ in deep)
    high = max(high for _, high in deep)
    white = next((white for white in _USUAL_WHITES if high <= white), None)
    # Beside 8-bit images, a stretch would make the deep ones stand out.
    if white is not None and low >= 0 and (high - low >= white / 4 or high == low or None in ranges):
        return 0.0, float(white)
    return low, high if high > low else low + 1
