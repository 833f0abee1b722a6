"""The default space, and the standard recipes that a search has to beat."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from thawtune.spaces.config import DEFAULTS, OPTIONAL_KEYS, Config, TunedConfig
from thawtune.spaces.domain import SUITED_RATES, Range, RangeByModel
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.space import Space
from thawtune.spaces.unfreeze_schedule import trainable_layers

RECIPES = ("classifier only", "full fine-tuning", "classifier, then all")
# Settings that describe the task and not the schedule: a recipe takes them over from the space.
_INHERITED = ("model", "batch_size", "class_weights", "sampling", "label_smoothing")
# If the classifier first trains alone, the other layers can take this many times the base rate.
_AFTER_THE_CLASSIFIER = 1.5


class Rates(NamedTuple):
    """The learning rates that suit a backbone under AdamW. The defaults are for timm's ResNets."""

    full: float = 2e-3  # with every layer training; with fewer layers, up to five times this works
    classifier: float = 1e-2

    def times(self, factor: float) -> float:
        return float(f"{self.full * factor:.3g}")

    @property
    def range(self) -> Range:
        return Range(self.full, self.times(5), log=True)


def warmup(epochs: int) -> float:
    return round(epochs / 9, 2)


def default_space(epochs: int) -> Space:
    """Return a space over unfreezing, head timing, batch growth and the learning rate."""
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
    """Replace `lr: auto` by a range for each model. Each range is widened to hold the rates in `asked`."""
    if space.domains.get("lr") != SUITED_RATES:
        return space
    ranges = {}
    for model, suited in rates.items():
        ends = [suited.range.min, suited.range.max, *asked]
        ranges[model] = Range(min(ends), max(ends), log=True)
    return space.with_domains(lr=RangeByModel.of(ranges))


def rate_for_depth(rates: Rates, fraction: float) -> float:
    """Return the rate for training this fraction of the blocks. Earlier blocks need a lower rate."""
    if fraction < 0.4:
        return rates.times(5)
    if fraction < 0.6:
        return rates.times(2.5)
    return rates.times(1)


def suited_rate(config: TunedConfig, epochs: int, layers: LayerMap, rates: Rates) -> float:
    """Return the rate that suits the most layers that the config ever trains.

    A config with the schedule of a recipe gets the rate of that recipe.
    """
    if config.optimizer != "adamw":  # the rates were measured for AdamW only
        return config.lr
    first = trainable_layers(config, layers, 0)
    last = trainable_layers(config, layers, config.length(epochs) - 1)
    classifiers = {layers.classifier, *layers.twins}
    blocks = {layer.block for layer in layers.layers if layer.name in last}
    if last <= classifiers:
        return rates.classifier
    rate = rate_for_depth(rates, len(blocks) / len(layers.blocks))
    return max(rate, rates.times(_AFTER_THE_CLASSIFIER)) if first <= classifiers else rate


def recipes(typical: Config, epochs: int, rates: Rates) -> dict[str, Config]:
    """Return the three usual ways to fine-tune the backbone of `typical`, each with a suited rate."""
    values = DEFAULTS | typical.flat()
    epochs = int(values["train_epochs"] or epochs)
    inherited = [key for key in (*_INHERITED, *OPTIONAL_KEYS) if key not in ("probe", "start_solved")]
    shared = {key: values[key] for key in inherited} | typical.custom
    gradual = {"unfreeze_epoch_step": max(1, epochs // 3), "unfreeze_layer_step": -1}
    schedules: list[dict[str, Any]] = [
        {"unfreeze_layers_max": 1, "lr": rates.classifier},
        {"unfreeze_from_epoch": -1, "lr": rates.full, "warmup_epochs": warmup(epochs)},
        gradual | {"lr": rates.times(_AFTER_THE_CLASSIFIER)},
    ]
    return {
        name: Config.from_flat(shared | schedule) for name, schedule in zip(RECIPES, schedules, strict=True)
    }
