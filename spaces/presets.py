"""The default space, and the standard recipes that a search has to beat."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from thawtune.spaces.config import OPTIONAL_KEYS, Config
from thawtune.spaces.domain import SUITED_RATES, Range, RangeByModel
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.space import Space
from thawtune.spaces.unfreeze_schedule import trainable_layers

# Settings that describe the task and not the schedule: a recipe takes them over from the space.
_INHERITED = ("model", "batch_size", "class_weights", "sampling", "label_smoothing", "custom")
_AFTER_THE_CLASSIFIER = 1.5  # times the rate that the layers bear beside a classifier that is still random


class Rates(NamedTuple):
    """The learning rates that suit a backbone under AdamW. These are for timm's ResNets."""

    full: float = 2e-3  # with every layer training; fewer layers bear up to five times as much
    classifier: float = 1e-2

    def times(self, factor: float) -> float:
        return float(f"{self.full * factor:.3g}")

    @property
    def range(self) -> Range:
        return Range(self.full, self.times(5), log=True)


def warmup(epochs: int) -> float:
    return round(epochs / 9, 2)


def default_space(epochs: int) -> Space:
    """Unfreezing, head timing, batch growth and learning rate, with epochs as shares of the run."""
    third = epochs // 3
    return Space(
        lr="auto",
        unfreeze_layers_initial=[4, 7],
        unfreeze_from_epoch=sorted({0, third // 2, third}),
        unfreeze_layer_step=[1, 2, 4, -1],
        head_epoch=[None, *sorted({third, 2 * epochs // 3} - {0})],
        batch_multiplier=[1, 2],
        warmup_epochs=warmup(epochs),
    )


def with_suited_rates(space: Space, rates: Mapping[str, Rates], asked: list[float]) -> Space:
    """Settles `lr: auto`, given each model's rates. The ranges are widened to hold those in `asked`."""
    if space.domains.get("lr") != SUITED_RATES:
        return space
    ends = {model: [suited.range.min, suited.range.max, *asked] for model, suited in rates.items()}
    return space.with_domains(lr=RangeByModel.of({m: Range(min(e), max(e), True) for m, e in ends.items()}))


def rate_for_depth(rates: Rates, share: float) -> float:
    """For training this share of the blocks. The rate that suits the last ones wrecks the earlier ones."""
    return rates.times(5 if share < 0.4 else 2.5 if share < 0.6 else 1)


def suited_rate(config: Config, epochs: int, layers: LayerMap, rates: Rates) -> float:
    """By the most that the config ever trains. For a recipe's schedule, it is that recipe's rate."""
    if config.optimizer != "adamw":  # for which alone the rates were measured
        return config.lr
    first, last = (trainable_layers(config, layers, epoch) for epoch in (0, config.length(epochs) - 1))
    classifiers = {layers.classifier, *layers.twins}
    blocks = {layer.block for layer in layers.layers if layer.name in last}
    if last <= classifiers:
        return rates.classifier
    rate = rate_for_depth(rates, len(blocks) / len(layers.blocks))
    return max(rate, rates.times(_AFTER_THE_CLASSIFIER)) if first <= classifiers else rate


def recipes(typical: Config, epochs: int, rates: Rates) -> dict[str, Config]:
    """The three usual ways to fine-tune the typical config's backbone, each at a rate that suits it."""
    epochs = typical.train_epochs or epochs
    shared = {key: getattr(typical, key) for key in (*_INHERITED, *OPTIONAL_KEYS) if key != "probe"}
    gradual = {"unfreeze_epoch_step": max(1, epochs // 3), "unfreeze_layer_step": -1}
    schedules: dict[str, dict[str, Any]] = {
        "classifier only": {"unfreeze_layers_max": 1, "lr": rates.classifier},
        "full fine-tuning": {"unfreeze_from_epoch": -1, "lr": rates.full, "warmup_epochs": warmup(epochs)},
        "classifier, then all": gradual | {"lr": rates.times(_AFTER_THE_CLASSIFIER)},
    }
    return {name: Config(**shared, **schedule) for name, schedule in schedules.items()}
