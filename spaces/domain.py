"""The values that one key may take."""

import math
import numbers
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from thawtune.spaces.config import Value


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
        """The value that it holds, where another type was given for it: 1 for 1.0."""
        return self.values[self.values.index(value)]

    def draw(self, rng: random.Random) -> Value:
        return rng.choice(self.values)

    def plain(self) -> Any:
        return self.values[0] if len(self.values) == 1 else list(self.values)


@dataclass(frozen=True)
class Range:
    """From `min` to `max`, both included: whole numbers where the key is a count."""

    min: float
    max: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)

    @property
    def points(self) -> Sequence[Value] | None:
        """Every value, or None where they cannot be listed."""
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

    def _at(self, share: float) -> float:
        low = self.min
        high = self.max + self.whole
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        # Rounding may step just outside the range.
        return min(max(math.floor(value) if self.whole else value, self.min), self.max)

    def plain(self) -> Any:
        return {"min": self.min, "max": self.max, "log": self.log}


@dataclass(frozen=True)
class RangeByModel(Range):
    """A range for each model. It spans them all, and a config is drawn from its own model's."""

    ranges: tuple[tuple[str, Range], ...] = ()

    @classmethod
    def of(cls, ranges: Mapping[str, Range]) -> Range:
        """A plain range, where they are all alike."""
        parts = set(ranges.values())
        ends = min(part.min for part in parts), max(part.max for part in parts)
        return (
            parts.pop() if len(parts) == 1 else cls(*ends, all(p.log for p in parts), tuple(ranges.items()))
        )

    def plain(self) -> Any:
        return {"by_model": {model: part.plain() for model, part in self.ranges}}


class SuitedRates(Range):
    """`lr: auto`. It gives way to a range for each model, once their weights have been seen."""

    def plain(self) -> Any:
        return "auto"


SUITED_RATES = SuitedRates(1e-5, 1e-2, log=True)
Domain = Choice | Range
