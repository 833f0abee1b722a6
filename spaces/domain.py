"""The values that one key may take."""

import math
import numbers
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from thawtune.spaces.config import Value

MAX_CHOICES = 1000


@dataclass(frozen=True, init=False)
class Choice:
    """One of the given values. With a single value the key is fixed."""

    values: tuple[Value, ...]

    def __init__(self, *values: Value) -> None:
        object.__setattr__(self, "values", values)

    @property
    def points(self) -> Sequence[Value]:
        return self.values

    extremes = points

    @property
    def typical(self) -> Value:
        return self.values[0]

    def holds(self, value: Value) -> bool:
        return any(value == own and isinstance(value, bool) == isinstance(own, bool) for own in self.values)

    def exact(self, value: Any) -> Value:
        """Return the choice's own value for an equal value of another type, such as 1 for 1.0."""
        return self.values[self.values.index(value)]

    def draw(self, rng: random.Random) -> Value:
        return rng.choice(self.values)

    def plain(self) -> Any:
        return self.values[0] if len(self.values) == 1 else list(self.values)


@dataclass(frozen=True)
class Range:
    """The numbers from `min` to `max`, both included. They are whole numbers if the key is a count."""

    min: float
    max: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)

    @property
    def points(self) -> Sequence[Value] | None:
        """Every value of the range, or None for real numbers."""
        return range(int(self.min), int(self.max) + 1) if self.whole else None

    @property
    def extremes(self) -> Sequence[Value]:
        return (self.min, self.max)

    @property
    def typical(self) -> Value:
        return self._at(0.5)

    def holds(self, value: Value) -> bool:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return False
        return self.min <= float(value) <= self.max and self.exact(value) == value

    def exact(self, value: Any) -> float:
        return int(value) if self.whole else float(value)

    def draw(self, rng: random.Random) -> Value:
        return self._at(rng.random())

    def _at(self, fraction: float) -> float:
        low = self.min
        high = self.max + 1 if self.whole else self.max
        value = low * (high / low) ** fraction if self.log else low + (high - low) * fraction
        if self.whole:
            value = math.floor(value)
        return min(max(value, self.min), self.max)  # rounding may step just outside the range

    def plain(self) -> Any:
        return {"min": self.min, "max": self.max, "log": self.log}


@dataclass(frozen=True)
class RangeByModel(Range):
    """A range for each model. It spans them all, and a config is drawn from its own model's."""

    ranges: tuple[tuple[str, Range], ...] = ()

    @classmethod
    def of(cls, ranges: Mapping[str, Range]) -> Range:
        """Combine the ranges. If they are all equal, return that one range."""
        distinct = set(ranges.values())
        if len(distinct) == 1:
            return distinct.pop()
        low = min(part.min for part in distinct)
        high = max(part.max for part in distinct)
        return cls(low, high, all(part.log for part in distinct), tuple(ranges.items()))

    def plain(self) -> Any:
        return {"by_model": {model: part.plain() for model, part in self.ranges}}


class SuitedRates(Range):
    """The value `lr: auto`. It is replaced by a range for each model once the weights are loaded."""

    def plain(self) -> Any:
        return "auto"


SUITED_RATES = SuitedRates(1e-5, 1e-2, log=True)
Domain = Choice | Range
