"""How a trial's training images are changed at random."""

from typing import Literal, NamedTuple

Augment = Literal["none", "flip", "standard", "strong", "strong_no_flip", "warp"]
Flips = Literal["none", "horizontal", "all"]  # `all` adds vertical flips and quarter turns
Distortion = Literal["none", "crop", "rand_augment", "warp"]


class Augmentation(NamedTuple):
    distortion: Distortion = "none"
    flips: Flips = "none"
    strength: float = 1.0  # of the distortion
    colour_jitter: float = 0.0

    @classmethod
    def named(cls, augment: Augment) -> "Augmentation":
        """Return what this value of the key `augment` stands for."""
        return _NAMED[augment]

    @property
    def views(self) -> int:
        """The number of versions that an image has, or 0 if there are too many to cache."""
        if self.distortion != "none" or self.colour_jitter or self.flips == "all":
            return 0
        return 2 if self.flips == "horizontal" else 1


NO_AUGMENTATION = Augmentation()
_NAMED: dict[Augment, Augmentation] = {
    "none": NO_AUGMENTATION,
    "flip": Augmentation("none", "horizontal"),
    "standard": Augmentation("crop", "horizontal"),
    "strong": Augmentation("rand_augment", "horizontal"),
    "strong_no_flip": Augmentation("rand_augment"),
    "warp": Augmentation("warp"),
}
