"""Chooses `data.fit: auto` from the shapes of a sample of the images."""

from collections.abc import Sequence

import numpy as np

from thawtune.spaces.resize import ResizeMode
from thawtune.trainables.data.decode.image import UnreadableError, open_image
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.data.loaders.bit_depth import evenly_spaced
from thawtune.trainables.data.sources.listing import Entry

_SAMPLE = 200
_FAR_FROM_SQUARE = 1.6  # the longer side over the shorter. Photos of 4:3 and 3:2 are below it, 16:9 above.
_SQUARE = 1.01
# Images are kept whole if at least this share of them are far from square.
_MANY = 0.1
_ALIKE = 1.5  # the widest shape over the narrowest


def suited_fit(entries: Sequence[Entry], reader: str, keeps_whole: bool = False) -> ResizeMode:
    """Choose a centre crop, unless that would cut much off many images, or any off those to be kept whole.

    Stretching uses every pixel, and loses nothing where all images have one shape. Where shapes differ, they
    may tell the class, and padding keeps them.
    """
    read = file_reader(reader)
    found = []
    for entry in evenly_spaced(entries, _SAMPLE):
        try:
            width, height = open_image(read(entry)).size
        except UnreadableError:
            continue
        found.append(width / height)
    aspects = np.array(found or [1.0])
    lengths = np.maximum(aspects, 1 / aspects)
    if keeps_whole and lengths.max() <= _SQUARE:
        return "square"
    if not keeps_whole and np.mean(lengths > _FAR_FROM_SQUARE) < _MANY:
        return "crop"
    narrowest, widest = np.quantile(aspects, [0.05, 0.95])
    return "stretch" if widest <= _ALIKE * narrowest else "pad"
