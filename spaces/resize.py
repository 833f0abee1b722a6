"""How an image is resized and cropped for a model."""

import math
from typing import Literal, NamedTuple

ResizeMode = Literal["crop", "square", "pad", "stretch"]  # the values of the key `fit`


class ResizeSpec(NamedTuple):
    """The resize and centre crop that a model's own library applies for evaluation."""

    crop_fraction: float = 1.0  # of the resized image's side
    interpolation: str = "bilinear"
    stretch: bool = False  # both sides are resized to one length, whatever the image's shape

    @classmethod
    def of_sizes(cls, crop: int, resized: int, interpolation: str, stretch: bool = False) -> "ResizeSpec":
        fraction = min(1.0, crop / resized)
        if math.floor(crop / fraction) < resized:  # rounding would make `resized()` one pixel too small
            fraction = math.nextafter(fraction, 0)
        return cls(fraction, interpolation, stretch)

    def resized(self, side: int) -> int:
        """Return the length that the shorter side is resized to, before a crop of `side` pixels."""
        return math.floor(side / self.crop_fraction)


CENTRE_SQUARE = ResizeSpec()
