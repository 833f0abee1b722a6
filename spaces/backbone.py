"""The pretrained network that a trial starts from, together with the form of its input."""

from typing import NamedTuple

from thawtune.spaces.augmentation import NO_AUGMENTATION, Augmentation
from thawtune.spaces.config import Config


class SizedModel(NamedTuple):
    """A model at one image size and depth. Its layers, weights and speed do not depend on the resize mode."""

    model: str
    image_size: int
    kept_depth: float = 1.0

    @property
    def whole(self) -> "SizedModel":
        """The model at this size, with all of its layers."""
        return SizedModel(self.model, self.image_size)


class Backbone(NamedTuple):
    """A model, its depth, the image size that it runs at, and the way an image is made square for it."""

    model: str
    image_size: int
    resize_mode: str  # the value of the key `fit`
    kept_depth: float = 1.0

    @classmethod
    def of(cls, config: Config, default_size: int, default_resize_mode: str) -> "Backbone":
        """Return the backbone of a config. The defaults are `data.image_size` and `data.fit`."""
        size = config.image_size or default_size
        return cls(config.model, size, config.fit or default_resize_mode, config.kept_depth)

    @property
    def sized_model(self) -> SizedModel:
        return SizedModel(self.model, self.image_size, self.kept_depth)


class InputSpec(NamedTuple):
    """The images that a trial trains on, and their form."""

    backbone: Backbone
    augmentation: Augmentation = NO_AUGMENTATION
    limit: int | None = None  # the most training images to use
    with_val: bool = False  # a refit also trains on the validation images
