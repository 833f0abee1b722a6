"""The images that a command without a sweep is given."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_keys, normalize_word
from thawtune.spaces.sweep import Data, Sweep
from thawtune.spaces.sweep_file import apply_overrides, names_data, read_settings, with_absolute_paths


class DataSource(NamedTuple):
    data: Data
    seed: int
    is_sweep: bool  # so it has validation images, even if they are yet to be held out


def data_source(given: Any, overrides: Iterable[str] = ()) -> DataSource:
    """From a path, a Dataset, a `Data`, or a sweep in any form. Of a sweep, `data` and `seed` count."""
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    base = Path.cwd()
    for override in overrides:
        if normalize_word(override.partition("=")[0].partition(".")[0]) not in ("data", "seed"):
            raise InputError(f"--set {override}: only the keys of `data` and `seed` have an effect here.")
    if isinstance(given, str | os.PathLike):
        (values, base) = read_settings(given)
        is_sweep = not names_data(given)
    elif isinstance(given, Sweep):
        values = {"data": given.data, "seed": given.seed}
        is_sweep = True
    else:
        is_sweep = isinstance(given, Mapping) and "data" in normalize_keys(given, "")
        values = given if is_sweep else {"data": given}
    values = {key: value for key, value in normalize_keys(values, "").items() if key in ("data", "seed")}
    if overrides:
        data = Sweep(**values).data if not isinstance(values.get("data", {}), str | Mapping) else None
        values |= {} if data is None else {"data": {key: getattr(data, key) for key in data.model_fields_set}}
    sweep = with_absolute_paths(Sweep(**apply_overrides(values, overrides)), base)
    return DataSource(sweep.data, sweep.seed, is_sweep)
