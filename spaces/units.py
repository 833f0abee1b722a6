"""Parses and formats durations, sizes and counts."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field, PlainSerializer

from thawtune.spaces.section import Real, Whole

_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = _PART.findall(text[:100])
    if not parts or _PART.sub("", text[:100]) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError("must be a time such as 90s, 30m or 1h30m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def _size(value: Any) -> Any:
    if isinstance(value, str) and not re.fullmatch(r"\s*\d+(\.\d+)?\s*([kmgt]i?)?b\s*", value, re.I):
        raise ValueError("must be a size such as 500MB or 4GB")
    if isinstance(value, int | float) and (value < 0 or 0 < value < 1000):
        raise ValueError("needs a unit, as in 500MB or 4GB")
    return value


def _latency(value: Any) -> Any:
    if isinstance(value, int | float) and value >= 1:  # seconds, or milliseconds?
        raise ValueError("needs a unit, as in 20ms or 2s")
    try:
        return _seconds(value)
    except ValueError:
        raise ValueError("must be a time such as 20ms or 0.5s") from None


def _count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?(?:e\d\d?)?)\s*([kmb]?)\s*", value.lower())
    if not found:
        raise ValueError("must be a number such as 25M or 500k")
    return round(float(found[1]) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}[found[2]])


Latency = Annotated[
    Real,
    Field(gt=0),
    BeforeValidator(_latency),
    PlainSerializer(lambda s: f"{s * 1000:.9f}".rstrip("0").rstrip(".") + "ms"),
]
Count = Annotated[Whole, Field(ge=1), BeforeValidator(_count)]
Seconds = Annotated[Real, Field(gt=0), BeforeValidator(_seconds)]
Bytes = Annotated[ByteSize, BeforeValidator(_size)]


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    if minutes:
        return f"{minutes}m{rest:02}s"
    return f"{rest}s"


def latency_text(seconds: float) -> str:
    decimals = 1 if seconds < 0.01 else 0
    return f"{seconds * 1000:.{decimals}f} ms"


def size_text(size: float) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ")


def epochs_text(epochs: int) -> str:
    return "1 epoch" if epochs == 1 else f"{epochs} epochs"
