"""What the text of one cell can stand for: a number, a yes or no, a list, or nothing."""

import ast
import contextlib
import functools
import re
import warnings

MISSING = ("na", "null", "n/a", "nan", "#n/a")  # the first two are also names
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WHOLE = re.compile(r"-?\d{1,18}")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?e\+0\d", re.IGNORECASE)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ALL_QUOTED = re.compile(rf"(?:(?:{_QUOTED.pattern})[, ]*)+")
# The square of a larger number would overflow float32.
_LARGEST = 1e18
TICKS = {"1": True, "true": True, "0": False, "false": False}
_ANSWERS = TICKS | {"yes": True, "y": True, "no": False, "n": False}


def without_zero_decimals(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)


def whole(cell: str) -> str:
    """Return a whole number in its plain form. A spreadsheet may have turned 3 into 3.0 or 3.00e+00."""
    if _SCIENTIFIC.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return without_zero_decimals(cell)


def is_whole(cell: str) -> bool:
    return _WHOLE.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def number(cell: str) -> float | None:
    """Return None unless the cell is a number of a usable size. Its decimals may follow a comma."""
    value = float(cell.replace(",", ".")) if is_number(cell) else None
    return value if value is not None and abs(value) <= _LARGEST else None


def is_unknown(cell: str) -> bool:
    """Among numbers or ticks, where no such word can be a name."""
    return cell.lower() in ("", "none", "?", *MISSING)


@functools.lru_cache(256)
def tick(cell: str) -> bool | None:
    return TICKS.get(whole(cell).lower())


@functools.lru_cache(256)
def answer(cell: str) -> bool | None:
    """As `tick`, and also for yes and no."""
    return _ANSWERS.get(whole(cell).lower())


def _unquoted(text: str) -> str:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a backslash that escapes nothing
        return str(ast.literal_eval(text))
    return text[1:-1]


def listed_items(cell: str) -> list[str] | None:
    """Return the items of a list in brackets, as Python, JSON or NumPy writes it. None for other text."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    inside = cell[1:-1].strip()
    if inside.startswith(("'", '"')):
        if not _ALL_QUOTED.fullmatch(inside):
            return None
        return [_unquoted(text).strip() for text in _QUOTED.findall(inside)]
    words = inside.split()
    are_spaced = "," not in inside and all(is_number(word) or tick(word) is not None for word in words)
    items = words if are_spaced else [item.strip() for item in inside.split(",")]
    return [whole(item.removesuffix(".")) if is_number(item) else item for item in items if item]
