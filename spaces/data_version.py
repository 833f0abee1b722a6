"""The version of the rules by which data is listed, split and decoded.

A run folder, an export and a pack record their version, and their data is always read by its rules.
"""

import enum
from typing import NamedTuple

Levels = tuple[float, float]  # the values that are black and white in images of more than 8 bits


class DataVersion(enum.IntEnum):
    V1 = 1  # release 0.1.2: no detection of layouts, groups or labels
    V2 = 2  # up to 0.5: no search for copies, the decoder `rgb_v1`, and zip names as Python reads them
    V3 = 3  # 0.6: no search for look-alikes, and no weights for a sample's images
    V4 = 4


DATA_VERSION = DataVersion.V4


class DecodeSpec(NamedTuple):
    """The settings that decide which colours an image file gives."""

    levels: Levels | None = None
    pages: tuple[int, ...] | None = None  # `data.pages`
    version: DataVersion = DATA_VERSION


DEFAULT_DECODING = DecodeSpec()
