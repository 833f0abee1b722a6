"""One scale for all of a data set's images that have more than 8 bits, or floats."""

from collections.abc import Iterator, Sequence

import numpy as np

from thawtune.spaces.framing import Levels
from thawtune.trainables.data.listing import Entry
from thawtune.trainables.data.pictures import UnreadableError, is_deep, open_image

_GLANCED = {"decoded": 256, "shards": 4}  # by reader: the images in which a deep one is looked for
_MEASURED = 1000
_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_OUTLIERS = 0.001  # of an image's pixels at either end, such as a sensor's hot ones


def _ranges(entries: Sequence[Entry], most: int) -> Iterator[Levels | None]:
    """Of evenly spaced images. None stands for one of 8 bits."""
    for entry in entries[:: -(-len(entries) // most)]:
        try:
            image = open_image(entry.read())
            pixels = np.asarray(image) if is_deep(image) else None
        except (UnreadableError, OSError, ValueError, SyntaxError):  # it is named when it is decoded
            continue
        if pixels is None:
            yield None
        elif (finite := pixels[np.isfinite(pixels)]).size:
            low, high = np.quantile(finite, [_OUTLIERS, 1 - _OUTLIERS], method="nearest").tolist()
            yield float(low), float(high)


def measure_levels(entries: Sequence[Entry], reader: str) -> Levels | None:
    """The smallest usual range that holds the pixels, or their own where they would fill little of that."""
    if reader not in _GLANCED or not any(_ranges(entries, _GLANCED[reader])):
        return None
    ranges = list(_ranges(entries, _MEASURED))
    if not (deep := [found for found in ranges if found is not None]):
        return None
    low, high = min(low for low, _ in deep), max(high for _, high in deep)
    white = next((white for white in _USUAL_WHITES if high <= white), None)
    # Beside 8-bit images, a stretch would make the deep ones stand out.
    if white is not None and low >= 0 and (high - low >= white / 4 or high == low or None in ranges):
        return 0.0, float(white)
    return low, high if high > low else low + 1
