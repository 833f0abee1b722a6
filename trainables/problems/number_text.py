"""Writes a numeric target with as many digits as it takes to tell it from the target's other values."""

import math

EXACT_DIGITS = 14  # that a true value keeps, through standardising and back


def number_text(value: float, spread: float, digits: int = 5) -> str:
    """`digits` are shown of a value near the size of `spread`, and more of one that is far larger."""
    if math.isfinite(value) and 0 < 10 * spread < abs(value):
        digits += math.floor(math.log10(abs(value) / spread))
    return f"{value:.{min(digits, 17)}g}"


def exact_text(value: float) -> str:
    """Return a true value as the user has written it."""
    return f"{value:.{EXACT_DIGITS}g}"
