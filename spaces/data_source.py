"""Reads the `data` argument of `fit`, `evaluate` and `audit`, which may take many forms."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_keys, normalize_word
from thawtune.spaces.sweep import Data, Sweep
from thawtune.spaces.sweep_file import apply_overrides, is_data_path, read_settings, with_absolute_paths

_DATA_KEYS = ("data", "seed")


class DataArgument(NamedTuple):
    """The argument as sweep settings, whatever form it had."""

    settings: dict[str, Any]
    base_folder: Path  # relative paths start here
    is_sweep: bool  # a sweep always has validation images, even if they are yet to be held out

    @classmethod
    def read(cls, given: Any) -> "DataArgument":
        """Read a path to images, a Dataset, a `Data`, or a sweep as a file, a dict or a `Sweep`."""
        if isinstance(given, str | os.PathLike):
            settings, base_folder = read_settings(given)
            return cls(normalize_keys(settings, ""), base_folder, is_sweep=not is_data_path(given))
        if isinstance(given, Sweep):
            return cls({"data": given.data, "seed": given.seed}, Path.cwd(), is_sweep=True)
        if isinstance(given, Mapping) and "data" in normalize_keys(given, ""):
            return cls(normalize_keys(given, ""), Path.cwd(), is_sweep=True)
        return cls({"data": given}, Path.cwd(), is_sweep=False)


class DataSource(NamedTuple):
    """The images of a command that runs no sweep."""

    data: Data
    seed: int
    is_sweep: bool


def data_source(given: Any, overrides: Iterable[str] = ()) -> DataSource:
    """Read the argument and apply `--set` to it. Of a sweep, only `data` and `seed` are used."""
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    for override in overrides:
        section = override.partition("=")[0].partition(".")[0]
        if normalize_word(section) not in _DATA_KEYS:
            raise InputError(f"--set {override}: only the keys of `data` and `seed` have an effect here.")
    argument = DataArgument.read(given)
    settings = {key: value for key, value in argument.settings.items() if key in _DATA_KEYS}
    is_object = not isinstance(settings.get("data", {}), str | Mapping)
    if overrides and is_object:  # an override can only be applied to a dict
        data = Sweep(**settings).data
        settings["data"] = {key: getattr(data, key) for key in data.model_fields_set}
    sweep = with_absolute_paths(Sweep(**apply_overrides(settings, overrides)), argument.base_folder)
    return DataSource(sweep.data, sweep.seed, argument.is_sweep)
