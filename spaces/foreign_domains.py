"""Reads the values of a key as other tools write them: NumPy, Ray Tune, Optuna, and Weights & Biases."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from thawtune.spaces.domain import MAX_CHOICES
from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_word

_TUNE_MODULE = "ray.tune.search.sample"


def _steps(field: str, low: float, high: float, step: float) -> list[float]:
    """Return the numbers from `low` to `high`, without the rounding errors of adding up a step."""
    count = math.floor((high - low) / step + 1e-9) + 1
    if count > MAX_CHOICES:
        raise InputError(f"{field}: a step of {step} gives over {MAX_CHOICES} values. Leave the step out.")
    values = (low + place * step for place in range(count))
    return [value if isinstance(value, int) else float(f"{value:.12g}") for value in values]


def _of_optuna(field: str, given: Any) -> Any:
    from optuna import distributions

    if isinstance(given, distributions.CategoricalDistribution):
        return list(given.choices)
    if not isinstance(given, distributions.FloatDistribution | distributions.IntDistribution):
        return given
    has_step = given.step != 1 if isinstance(given, distributions.IntDistribution) else bool(given.step)
    if has_step:
        return _steps(field, given.low, given.high, given.step or 1)
    return {"min": given.low, "max": given.high, "log": given.log}


def _of_tune(field: str, given: Any) -> Any:
    sample = sys.modules[_TUNE_MODULE]  # which the user has imported
    if isinstance(given, sample.Categorical):
        return list(given.categories)
    sampler = given.get_sampler() if isinstance(given, sample.Integer | sample.Float) else None
    is_whole = isinstance(given, sample.Integer)
    step = None
    if isinstance(sampler, sample.Quantized):
        step = None if is_whole and sampler.q == 1 else sampler.q
        sampler = sampler.sampler
    is_log = isinstance(sampler, sample.LogUniform)
    if not isinstance(sampler, sample.Uniform | sample.LogUniform) or (is_log and step):
        raise InputError(
            f"{field}: of Tune's distributions, thawtune takes choice, uniform, loguniform, quniform, "
            "randint, lograndint and qrandint. Use one of those, or a list."
        )
    if step:
        return _steps(field, math.ceil(given.lower / step - 1e-9) * step, given.upper, step)
    if is_whole:  # Tune leaves out the upper end
        return {"min": given.lower, "max": given.upper - 1, "log": is_log}
    return {"min": float(given.lower), "max": float(given.upper), "log": is_log}


def _of_mapping(field: str, given: Mapping[Any, Any]) -> Any:
    keys = [normalize_word(key) for key in given]
    if keys == ["grid_search"]:
        raise InputError(f"{field}: to try every value, give them as a list and set search.algorithm: grid.")
    if keys in (["value"], ["values"]):
        (values,) = given.values()
        return values
    return given


def _without_numpy(given: Any) -> Any:
    return given.tolist() if hasattr(given, "tolist") else given


def as_written_in_a_file(field: str, given: Any) -> Any:
    """Return a value, a list or a range's mapping. Whatever no other tool has made is left as it is."""
    module = type(given).__module__
    if module == "optuna.distributions":
        given = _of_optuna(field, given)
    elif module == _TUNE_MODULE:
        given = _of_tune(field, given)
    elif isinstance(given, Mapping):
        given = _of_mapping(field, given)
    given = _without_numpy(given)
    return [_without_numpy(value) for value in given] if isinstance(given, list) else given
