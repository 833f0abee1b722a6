"""Decides which layers train in each epoch."""

from thawtune.spaces.config import TunedConfig
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.layers import LayerMap, matches


def trainable_count(config: TunedConfig, total: int, epoch: int) -> int:
    """Return how many of `total` layers, counted from the output, train in `epoch`."""
    if config.unfreeze_from_epoch == -1:
        return total
    initial, step, most = (
        total if count == -1 else count
        for count in (config.unfreeze_layers_initial, config.unfreeze_layer_step, config.unfreeze_layers_max)
    )
    steps = max(0, (epoch - config.unfreeze_from_epoch) // config.unfreeze_epoch_step)
    return min(total, most, initial + step * steps)


def trainable_layers(config: TunedConfig, layers: LayerMap, epoch: int) -> set[str]:
    """Return the names of the layers that train in `epoch`."""
    if config.unfreeze_from_epoch == -1:
        return {layer.name for layer in layers.layers}
    units = layers.units(config.unfreeze_unit)
    counted = [name for name in units if config.unfreeze_layers_must_include in name]
    thawed = counted[len(counted) - trainable_count(config, len(counted), epoch) :]
    return {layer for name in thawed for layer in units[name]} | _always_trainable(config, layers)


def _always_trainable(config: TunedConfig, layers: LayerMap) -> set[str]:
    pattern = config.always_trainable
    if pattern is None:
        return set()
    return {
        layer.name for layer in layers.layers if matches(pattern, layer.name) or matches(pattern, layer.block)
    }


def check_patterns(config: TunedConfig, layers: LayerMap) -> None:
    """Refuse a pattern that matches no layer."""
    names = layers.units(config.unfreeze_unit)
    if not any(config.unfreeze_layers_must_include in name for name in names):
        key = "unfreeze_layers_must_include"
    elif config.always_trainable is not None and not _always_trainable(config, layers):
        key = "always_trainable"
    else:
        return
    raise InputError(
        f"space.{key}: '{getattr(config, key)}' matches no layer. "
        f"With unfreeze_unit: {config.unfreeze_unit} they are {first_few(names, 20)}."
    )
