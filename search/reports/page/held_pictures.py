"""Pictures that a page holds within its own file. The more there are, the smaller each one is."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from thawtune.spaces.data_version import DecodeSpec
from thawtune.trainables.data.decode.image import UnreadableError, jpeg_address, thumbnail
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.data.sources.listing import Entry, reading_threads

_SMALLEST_SIDE = 160
_LARGEST_SIDE = 640


def side_within(pixels: int, count: int) -> int:
    """Return the side at which `count` square pictures have so many pixels together."""
    return min(_LARGEST_SIDE, max(_SMALLEST_SIDE, math.isqrt(pixels // max(1, count))))


def picture_addresses(
    reader: str, entries: Sequence[Entry], decoding: DecodeSpec, side: int
) -> list[str | None]:
    """Return a `data:` address for each entry, or None if it cannot be read."""
    read = file_reader(reader)

    def address(entry: Entry) -> str | None:
        try:
            return jpeg_address(thumbnail(read(entry), decoding, side))
        except UnreadableError:
            return None

    with ThreadPoolExecutor(reading_threads()) as pool:
        return list(pool.map(address, entries))
