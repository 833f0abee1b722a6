"""The pretrained network that a trial starts from, together with the form of its input."""

from typing import NamedTuple

from thawtune.spaces.config import Config


class SizedModel(NamedTuple):
    """A model at one image size. Its layers, weights and speed do not depend on the resize mode."""

    model: str
    image_size: int


class Backbone(NamedTuple):
    """A model, the image size that it runs at, and the way an image is made square for it."""

    model: str
    image_size: int
    resize_mode: str  # the value of the key `fit`

    @classmethod
    def of(cls, config: Config, default_size: int, default_resize_mode: str) -> "Backbone":
        """Return the backbone of a config. The defaults are `data.image_size` and `data.fit`."""
        return cls(config.model, config.image_size or default_size, config.fit or default_resize_mode)

    @property
    def sized_model(self) -> SizedModel:
        return SizedModel(self.model, self.image_size)


class InputSpec(NamedTuple):
    """The images that a trial trains on, and their form."""

    backbone: Backbone
    augment: str
    limit: int | None = None  # the most training images to use
    with_val: bool = False  # a refit also trains on the validation images
