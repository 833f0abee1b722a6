"""The settings of a sweep that follow from its space, so that a trial's config can serve as a space."""

from collections.abc import Mapping
from typing import Any

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.factories import is_placeholder, name_of
from thawtune.spaces.section import as_list
from thawtune.spaces.space import Space

Settings = dict[str, Any]


def as_space(value: Any) -> Space | None:
    if value is None or isinstance(value, Space):
        return value
    if not isinstance(value, Mapping):
        raise ValueError("must hold `key: values` settings")
    return Space(**{str(key): values for key, values in value.items()})


def _space_of(settings: Settings) -> Space:
    """Return an empty space for one of the wrong type, which `Sweep` reports."""
    given = settings.get("space")
    return (as_space(given) if isinstance(given, Space | Mapping) else None) or Space()


def _chosen_models(names: list[str], listed: list[Any]) -> list[Any]:
    if not listed:
        for name in filter(is_placeholder, names):
            raise InputError(f"space.model: {name} cannot be imported. Give that function as `model` too.")
        return names
    by_name = {name_of(model): model for model in listed}
    for name in names:
        if name not in by_name:
            raise InputError(
                f"space.model: {name} differs from `model`, which is {first_few(by_name)}. "
                "Leave out one of the two."
            )
    return [by_name[name] for name in names]


def with_models_of_the_space(settings: Settings) -> Settings:
    """Move `space.model` to the top level. If models are listed there, it chooses among them."""
    space = _space_of(settings)
    if not space.has("model"):
        return settings
    models = _chosen_models(space.extremes("model"), as_list(settings.get("model")))
    return settings | {"model": models, "space": space.without_models()}


def with_epochs_of_the_space(settings: Settings, default: int, most: int) -> Settings:
    """Raise the default of `epochs` to the longest trial that the space asks for."""
    lengths = _space_of(settings).extremes("train_epochs")
    if "epochs" in settings or None in lengths or max(lengths) <= default:
        return settings
    return settings | {"epochs": min(max(lengths), most)}
