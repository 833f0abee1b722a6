"""Applies the keys that the user has pinned to a config that a search has made."""

from typing import Any

from thawtune.spaces.space import Space
from thawtune.spaces.sweep import EPOCH_KEYS

_SET_BY_THE_MODEL = ("model", "image_size", "kept_depth", "probe")
_GRADUAL_KEYS = ("unfreeze_from_epoch", "unfreeze_epoch_step", "unfreeze_layer_step")
# What the user's own `augment` means, where these keys are not pinned too.
_PLAIN_AUGMENT: dict[str, Any] = {"augment_strength": 1.0, "flips": None, "colour_jitter": 0.0}


def with_pins(pins: Space, values: dict[str, Any]) -> dict[str, Any]:
    """Replace each value that lies outside its pin. The values must name a model."""
    values = values | _implied_by(pins, values)
    for key, domain in pins.domains.items():
        own = dict(getattr(domain, "ranges", ())).get(values["model"], domain)
        if key not in _SET_BY_THE_MODEL and not (key in values and own.holds(values[key])):
            values[key] = own.typical
    if values.get("probe"):
        return values
    if pins.has("unfreeze_layers_initial") and not pins.has("unfreeze_layers_max"):
        # Our own maximum must not undo the pin.
        ends = (values["unfreeze_layers_initial"], values["unfreeze_layers_max"])
        values["unfreeze_layers_max"] = -1 if -1 in ends else max(ends)
    if values["lr_schedule"] != "constant":
        values["cooldown_epochs"] = 0
    return values


def _implied_by(pins: Space, values: dict[str, Any]) -> dict[str, Any]:
    """Return the changes without which a pin would not mean what it says."""
    if values.get("probe"):
        return {}
    implied = dict(_PLAIN_AUGMENT) if pins.has("augment") else {}
    if any(map(pins.has, _GRADUAL_KEYS)):
        implied["unfreeze_layers_initial"] = 1
    return {key: value for key, value in implied.items() if not pins.has(key)}


def fewest_epochs(pins: Space) -> int:
    """Return the length of the shortest trial that holds every pinned epoch."""
    latest = max(epoch or 0 for key in EPOCH_KEYS for epoch in pins.extremes(key))
    return max(int(latest) + 1, *pins.extremes("cooldown_epochs"))
