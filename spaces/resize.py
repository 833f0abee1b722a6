"""How a picture is cut and scaled for a model."""

import math
from typing import Literal, NamedTuple

ResizeMode = Literal["crop", "square", "pad", "stretch"]  # how a picture becomes a square


class ResizeSpec(NamedTuple):
    """As the model's own library prepares a picture for evaluation."""

    share: float = 1.0  # of the resized picture's side, that the centre crop keeps
    interpolation: str = "bilinear"
    stretch: bool = False  # both sides are resized to one length, whatever the picture's shape

    @classmethod
    def of_sizes(cls, crop: int, resized: int, interpolation: str, stretch: bool = False) -> "ResizeSpec":
        share = min(1.0, crop / resized)
        share = share if math.floor(crop / share) >= resized else math.nextafter(share, 0)
        return cls(share, interpolation, stretch)

    def resized(self, side: int) -> int:
        return math.floor(side / self.share)


CENTRE_SQUARE = ResizeSpec()
