"""The recipes with which a search begins. `benchmarks/portfolio.py` ranks them from recorded trials."""

import functools
from importlib import resources
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from thawtune.spaces.augmentation import Augment, Flips
from thawtune.spaces.config import Value
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.presets import Rates

Family = Literal["batch_norm", "layer_norm"]
_WARMUP_IMAGES = 2000


def family_of(layers: LayerMap) -> Family:
    return "batch_norm" if layers.has_batch_norm else "layer_norm"


def depth(layers: LayerMap, share: float) -> int:
    """Return this fraction of a model as a number of blocks: the classifier and at least one more."""
    return min(len(layers.blocks), max(2, round(share * len(layers.blocks))))


def warmup_epochs(images: int, epochs: int) -> float:
    """Return a warm-up that does not grow with the trial, so that trials of all lengths can share it."""
    return round(min(_WARMUP_IMAGES / images, epochs / 9), 2)


class Recipe(BaseModel, frozen=True):
    """A way to fine-tune, in terms that suit any model of a family and any data."""

    name: str
    size_step: int = 0  # a recipe with one step more than another takes the next larger image size
    kept_depth: float = 1.0
    trained_share: float  # of the blocks that are kept
    rate: float  # as a multiple of the rate that suits full fine-tuning
    augment: Augment = "none"
    augment_strength: float = 1.0
    colour_jitter: float = 0.0
    label_smoothing: float = 0.1
    batch_size: int = 32  # for each rank

    def values(self, layers: LayerMap, rates: Rates, flips: Flips, ranks: int = 1) -> dict[str, Value]:
        """Return the keys of its config, for a model that already has its size and depth.

        `flips` are those that keep an image's label.
        """
        blocks = depth(layers, self.trained_share)
        if self.augment == "none" and flips == "all":  # two views of an image can be cached, and eight cannot
            flips = "horizontal"
        return {
            "augment": self.augment,
            "augment_strength": self.augment_strength,
            "flips": flips,
            "colour_jitter": self.colour_jitter,
            # A model without BatchNorm needs low rates, at which a random classifier would learn too slowly.
            "start_solved": not layers.has_batch_norm,
            "unfreeze_layers_initial": blocks,
            "unfreeze_layers_max": blocks,
            "batch_size": self.batch_size * ranks,
            "lr": rates.times(self.rate),
            "label_smoothing": self.label_smoothing,
            "lr_schedule": "constant",
            "average_weights": True,
        }


Portfolio = dict[Family, list[Recipe]]  # each list with the best recipe first
PORTFOLIO_TYPE = TypeAdapter(Portfolio)


@functools.cache
def portfolio() -> Portfolio:
    return PORTFOLIO_TYPE.validate_json((resources.files("thawtune.spaces") / "portfolio.json").read_text())


def tuning_depths(layers: LayerMap) -> set[int]:
    """Return the numbers of trainable blocks for which the frozen output is cached."""
    return {1, *(depth(layers, recipe.trained_share) for recipe in portfolio()[family_of(layers)])}
