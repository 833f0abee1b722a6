"""A search space: a domain for each key, and the ways to walk it."""

import functools
import math
import numbers
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from thawtune.spaces.config import DEFAULTS, Config, Value, annotation_of, has_effect
from thawtune.spaces.domain import MAX_CHOICES, SUITED_RATES, Choice, Domain, Range, RangeByModel
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import name_of
from thawtune.spaces.foreign_domains import as_written_in_a_file
from thawtune.spaces.section import as_input_error, normalize_keys, normalize_word

MAX_CUSTOM_KEYS = 100
MAX_WHOLE = 10**9
MAX_SIZES = 16
MAX_DEPTHS = 8
_KEYS_OF_EVERY_CONFIG = {"model", "class_weights"}
_KEYS_WITHOUT_RANGES = ("image_size", "kept_depth")
# The columns that stand before the config in results.csv. A user's own key may not take their names.
RESULT_COLUMNS = (
    *("trial", "status", "reason", "epochs", "best_epoch", "best_value", "last_value"),
    *("train_loss", "seconds", "finished_at"),
)
# A config in which `lr` is not set gets one that suits it, once its model is known.
_DEFAULTS_BUT_RATE = {key: value for key, value in DEFAULTS.items() if key != "lr"}


class Space:
    """What a sweep may try, e.g. `Space(lr=Range(1e-4, 1e-2, log=True), head_epoch=[None, 3])`.

    A value is fixed, a list or `Choice` is a choice, and a `Range` or `{"min": , "max": }` is a range.
    The user's own keys go in `custom`. A key that is left out is fixed at its default, except that `lr`
    then suits the model. NumPy's arrays, and the distributions of Ray Tune and Optuna, are taken too.
    `Space(**results.best_config)` is the space of that one config, with its `model` and the user's own keys.
    """

    def __init__(self, /, **keys: Any) -> None:
        flat = _own_keys_of_a_config(keys)
        keys = normalize_keys({key: values for key, values in keys.items() if key not in flat}, "space.")
        custom = keys.pop("custom", None) or {}
        for key in keys:
            if key not in DEFAULTS:
                raise unknown_key(key)
        if not isinstance(custom, Mapping) or len(custom) + len(flat) > MAX_CUSTOM_KEYS:
            raise InputError(f"space.custom: must hold at most {MAX_CUSTOM_KEYS} `name: values` settings.")
        self.flat_keys = [key for key in flat if key not in custom]  # they may also be misspelt built-in keys
        self.domains = _built_in_domains(keys)
        for key, values in {**flat, **custom}.items():
            self.domains[key] = _custom_domain(key, values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.domains == other.domains

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{key}={value!r}' for key, value in self.plain().items())})"

    @property
    def custom_keys(self) -> list[str]:
        return [key for key in self.domains if key not in DEFAULTS]

    def plain(self) -> dict[str, Any]:
        """Return the space as a sweep file writes it."""
        values = {key: domain.plain() for key, domain in self.domains.items()}
        custom = {key: values.pop(key) for key in self.custom_keys}
        if custom:
            values["custom"] = custom
        return values

    def with_models(self, names: list[str]) -> "Space":
        return self.with_domains(model=Choice(*names))

    def without_models(self) -> "Space":
        space = self.with_domains()
        space.domains.pop("model", None)
        return space

    def with_domains(self, **domains: Domain) -> "Space":
        """Return a copy with these built-in keys added or replaced."""
        merged = self.domains | domains
        # `DEFAULTS` has the order in which the keys are drawn.
        built_in = {key: merged[key] for key in DEFAULTS if key in merged}
        space = Space()
        space.domains = built_in | merged
        space.flat_keys = self.flat_keys
        return space

    def renamed(self, models: Mapping[str, str]) -> "Space":
        """Return a copy in which the models have these new names."""
        changed = {}
        for key, domain in self.domains.items():
            if isinstance(domain, RangeByModel):
                changed[key] = RangeByModel.of({models[model]: part for model, part in domain.ranges})
        return self.with_domains(**changed)

    def has(self, key: str) -> bool:
        """Return whether the space sets this key."""
        return key in self.domains

    @property
    def tuned(self) -> dict[str, Domain]:
        """The keys that have more than one value."""
        return {key: domain for key, domain in self.domains.items() if len(domain.extremes) > 1}

    @property
    def size(self) -> float:
        """An upper bound on the number of configs; infinite with a range of real numbers."""
        return math.prod(
            math.inf if domain.points is None else len(domain.points) for domain in self.domains.values()
        )

    def extremes(self, key: str) -> list[Any]:
        """Return the values of `key` that a check has to cover: every choice, or both ends of a range."""
        return list(self.domains[key].extremes) if self.has(key) else [DEFAULTS[key]]

    def searched_keys(self, active: Mapping[str, Value]) -> tuple[str, ...]:
        """Return the keys that the search has chosen, among a config's keys that have an effect."""
        # A key that was never drawn has its default, which may lie outside its domain.
        return tuple(key for key, domain in self.tuned.items() if key in active and domain.holds(active[key]))

    def _matters(self, key: str, values: Mapping[str, Value], epochs: int) -> bool:
        if key not in DEFAULTS:
            return True
        if key == "batch_multiplier_epoch":
            return self.extremes("batch_multiplier") != [1]
        if key == "unfreeze_from_epoch":
            return -1 in self.extremes(key) or self.extremes("unfreeze_layers_initial") != [-1]
        return has_effect(key, values, epochs)

    def build(self, pick: Callable[[str, Domain], Value], epochs: int) -> Config:
        """Build a config. `pick` gives the value of each tuned key that has an effect."""
        values = dict(_DEFAULTS_BUT_RATE)
        for key, domain in self.domains.items():
            if len(domain.extremes) == 1:
                values[key] = domain.typical
            elif self._matters(key, values, epochs):
                if isinstance(domain, RangeByModel):
                    domain = dict(domain.ranges)[str(values["model"])]
                values[key] = pick(key, domain)
        return Config.from_flat(values)

    def typical(self, epochs: int) -> Config:
        """Return the config with the first value of each choice and the middle of each range."""
        return self.build(lambda key, domain: domain.typical, epochs)

    def checked(self, given: Mapping[Any, Any], prefix: str) -> dict[str, Value]:
        """Check values for some keys against this space. The user's own keys may be nested under `custom`."""
        values: dict[str, Value] = {}
        for spelling, value in given.items():
            key = spelling if spelling in self.domains else normalize_word(str(spelling))
            if key == "custom" and isinstance(value, Mapping):
                found = self.checked(value, prefix)
            else:
                found = {key: self._checked_value(key, value, prefix)}
            repeated = values.keys() & found
            if repeated:
                raise InputError(f"{prefix}{min(repeated)}: this key is given twice. Keep one.")
            values |= found
        return values

    def _checked_value(self, key: str, value: Any, prefix: str) -> Value:
        if key not in DEFAULTS and key not in self.domains:
            hint = "Put a space after the colon." if ":" in key else suggest(key, self.domains | DEFAULTS)
            raise InputError(f"{prefix}{key}: unknown key. {hint}")
        if key in DEFAULTS:
            value = _builtin_value(prefix, key, value)
        domain = self.domains.get(key)
        if domain is None:  # without `lr` in the space, any rate may replace the suited one
            domain = Choice(value if key == "lr" else DEFAULTS[key])
        if not domain.holds(value):
            raise InputError(f"{prefix}{key}: {value!r} is outside the space: {domain.plain()!r}.")
        return domain.exact(value)

    def completed(self, given: Mapping[str, Value], rng: random.Random, epochs: int) -> Config:
        """Return a config with the `given` values, and with drawn values for the other tuned keys.

        Of several draws, return the one in which the most given keys have an effect.
        """
        draws = (
            self.build(lambda key, domain: given[key] if key in given else domain.draw(rng), epochs)
            for _ in range(50 if self.tuned.keys() - given.keys() else 1)
        )
        config = max(draws, key=lambda config: len(config.effective(epochs).keys() & given))
        return config.changed(lr=given["lr"]) if "lr" in given else config

    def grid(self, epochs: int) -> Iterator[Config]:
        """Yield every config of a finite space."""
        keys = list(self.domains)

        def walk(index: int, values: dict[str, Value]) -> Iterator[Config]:
            if index == len(keys):
                yield Config.from_flat(values)
                return
            key = keys[index]
            points = self.domains[key].points
            assert points is not None
            if len(points) > 1 and not self._matters(key, values, epochs):
                points = [DEFAULTS[key]]
            for point in points:
                yield from walk(index + 1, values | {key: point})

        return walk(0, dict(_DEFAULTS_BUT_RATE))


def unknown_key(key: str) -> InputError:
    return InputError(
        f"space.{key}: unknown key. {suggest(key, DEFAULTS)} Your own keys go under space.custom."
    )


def _own_keys_of_a_config(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's own keys, if this is a trial's config. There they stand among the built-in ones."""
    if not keys.keys() >= _KEYS_OF_EVERY_CONFIG:
        return {}
    return {key: values for key, values in keys.items() if normalize_word(key) not in (*DEFAULTS, "custom")}


def _built_in_domains(keys: Mapping[str, Any]) -> dict[str, Domain]:
    domains = {}
    for key in DEFAULTS:
        if key in keys:
            check = functools.partial(_builtin_value, "space.", key)
            domains[key] = _domain(f"space.{key}", keys[key], check)
    sizes = domains.get("image_size", Choice())
    if not isinstance(sizes, Choice) or len(sizes.values) > MAX_SIZES:
        raise InputError(f"space.image_size: give a list of up to {MAX_SIZES} sizes, as in [112, 224].")
    depths = domains.get("kept_depth", Choice())
    if not isinstance(depths, Choice) or len(depths.values) > MAX_DEPTHS:
        raise InputError(f"space.kept_depth: give a list of up to {MAX_DEPTHS} shares, as in [0.75, 1].")
    return domains


@functools.cache
def _adapter(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(annotation_of(key))


def _builtin_value(prefix: str, key: str, value: Any) -> Any:
    if key == "model" and callable(value):
        return name_of(value)
    if key == "unfreeze_layers_must_include" and value is None:
        return ""
    if key in ("augment", "flips") and value is None:
        return "none"
    try:
        return _adapter(key).validate_python(value)
    except ValidationError as error:
        raise as_input_error(error, prefix + key) from None


def _custom_domain(key: Any, values: Any) -> Domain:
    field = f"space.custom.{key}"
    if not isinstance(key, str) or not key.isidentifier() or key.startswith("_"):
        raise InputError(f"{field}: a key must start with a letter and hold letters, digits or underscores.")
    if key.lower() in (*DEFAULTS, *RESULT_COLUMNS, "custom", "recipe"):
        raise InputError(f"{field}: this name is taken by thawtune. Choose another.")

    def check(value: Any) -> Any:
        if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f"{field}: a value must be a finite number, text, true, false or null.")
        return value

    domain = _domain(field, values, check)
    if isinstance(domain, Range) and domain.whole and (domain.min, domain.max) == (0, 1):
        raise InputError(f"{field}: write {{min: 0.0, max: 1.0}} for real numbers, or [0, 1] for the two.")
    return domain


def _check_is_no_pair(field: str, given: Any) -> None:
    """In scikit-optimize and others a pair of numbers is a range, and elsewhere it is two values."""
    is_pair = isinstance(given, tuple) and len(given) == 2
    if is_pair and all(isinstance(end, numbers.Real) and not isinstance(end, bool) for end in given):
        low, high = given
        raise InputError(
            f"{field}: ({low}, {high}) may mean a range or two values. Write Range({low}, {high}) or "
            f"[{low}, {high}]."
        )


def _domain(field: str, given: Any, check: Callable[[Any], Any]) -> Domain:
    if field.removeprefix("space.") not in _KEYS_WITHOUT_RANGES:
        _check_is_no_pair(field, given)
    given = as_written_in_a_file(field, given)
    if isinstance(given, Range):
        given = given.plain()
    if field == "space.lr" and normalize_word(given) == "auto":
        return SUITED_RATES
    if isinstance(given, Mapping):
        keys = normalize_keys(given, f"{field}.")
        return _by_model(field, keys, check) if "by_model" in keys else _range(field, keys, check)
    if isinstance(given, Choice):
        given = given.values
    values = given if isinstance(given, list | tuple | range) else [given]
    if not 0 < len(values) <= MAX_CHOICES:
        raise InputError(f"{field}: a choice needs 1 to {MAX_CHOICES} values; got {len(values)}.")
    return Choice(*dict.fromkeys(check(value) for value in values))


def _by_model(field: str, given: dict[str, Any], check: Callable[[Any], Any]) -> Range:
    parts = given["by_model"] if len(given) == 1 and isinstance(given["by_model"], Mapping) else {}
    ranges = {str(name): _domain(f"{field}.by_model.{name}", part, check) for name, part in parts.items()}
    plain = {name: part for name, part in ranges.items() if type(part) is Range}
    if not plain or plain != ranges:
        raise InputError(
            f"{field}.by_model: give a range for each model, as in {{NAME: {{min: A, max: B}}}}."
        )
    return RangeByModel.of(plain)


def _flag(field: str, value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(normalize_word(value))
    except ValidationError as error:
        raise as_input_error(error, field) from None


def _range(field: str, given: dict[str, Any], check: Callable[[Any], Any]) -> Domain:
    for key in given:
        if key not in ("min", "max", "log"):
            raise InputError(f"{field}.{key}: unknown key. A range is {{min: A, max: B, log: true}}.")
    if "min" not in given or "max" not in given:
        raise InputError(f"{field}: a range needs both `min` and `max`.")
    low = check(given["min"])
    high = check(given["max"])
    if any(isinstance(end, bool) or not isinstance(end, int | float) for end in (low, high)):
        raise InputError(f"{field}: a range needs numbers at both ends. For a choice, write a [list].")
    log = _flag(f"{field}.log", given.get("log", False))
    if low > high:
        raise InputError(f"{field}: the range is empty, since min {low} is above max {high}. Swap them.")
    if log and low <= 0:
        raise InputError(f"{field}: a log range needs a min above 0; got {low}.")
    if isinstance(low, float) or isinstance(high, float):
        low = float(low)
        high = float(high)
    elif max(-low, high) > MAX_WHOLE:
        raise InputError(f"{field}: a range of whole numbers must stay within {MAX_WHOLE:,}.")
    return Choice(low) if low == high else Range(low, high, log)
