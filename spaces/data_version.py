"""How a data set's files are listed, split and decoded. A run folder and an export keep their own way."""

import enum
from typing import NamedTuple

Levels = tuple[float, float]  # the values that are black and white in images of more than 8 bits


class DataVersion(enum.IntEnum):
    """The version of the rules by which data is read."""

    V1 = 1  # release 0.1.2: no guesses at layouts, groups or labels
    V2 = 2  # up to 0.5: no search for copies, the decoder `rgb_v1`, and zip names as Python reads them
    V3 = 3


DATA_VERSION = DataVersion.V3


class DecodeSpec(NamedTuple):
    """All that decides which colours an image file gives."""

    levels: Levels | None = None
    pages: tuple[int, ...] | None = None  # `data.pages`
    rules: DataVersion = DATA_VERSION


DEFAULT_DECODING = DecodeSpec()
