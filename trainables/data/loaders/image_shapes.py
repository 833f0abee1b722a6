"""Reads the shapes of a sample of the images, to choose `data.fit: auto` and to know their usual size."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from thawtune.spaces.resize import ResizeMode
from thawtune.trainables.data.decode.image import UnreadableError, open_image
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.data.loaders.bit_depth import evenly_spaced
from thawtune.trainables.data.sources.listing import Entry

_SAMPLE = 200
_SAMPLE_FOR_THE_SIDE = 15
_FAR_FROM_SQUARE = 1.6  # the longer side over the shorter. Photos of 4:3 and 3:2 are below it, 16:9 above.
_SQUARE = 1.01
# Images are kept whole if at least this share of them are far from square.
_MANY = 0.1
_ALIKE = 1.5  # the widest shape over the narrowest


def _sizes(entries: Sequence[Entry], reader: str, count: int) -> list[tuple[int, int]]:
    read = file_reader(reader)
    sizes = []
    for entry in evenly_spaced(entries, count):
        try:
            sizes.append(open_image(read(entry)).size)
        except UnreadableError:
            continue
    return sizes


def usual_side(entries: Sequence[Entry], reader: str) -> float:
    """Return the side of a square with the pixels of the median image."""
    sides = [math.sqrt(width * height) for width, height in _sizes(entries, reader, _SAMPLE_FOR_THE_SIDE)]
    return statistics.median(sides or [math.inf])


def suited_fit(entries: Sequence[Entry], reader: str, keeps_whole: bool = False) -> ResizeMode:
    """Choose a centre crop, unless that would cut much off many images, or any off those to be kept whole.

    Stretching uses every pixel, and loses nothing where all images have one shape. Where shapes differ, they
    may tell the class, and padding keeps them.
    """
    aspects = np.array([width / height for width, height in _sizes(entries, reader, _SAMPLE)] or [1.0])
    lengths = np.maximum(aspects, 1 / aspects)
    if keeps_whole and lengths.max() <= _SQUARE:
        return "square"
    if not keeps_whole and np.mean(lengths > _FAR_FROM_SQUARE) < _MANY:
        return "crop"
    narrowest, widest = np.quantile(aspects, [0.05, 0.95])
    return "stretch" if widest <= _ALIKE * narrowest else "pad"
