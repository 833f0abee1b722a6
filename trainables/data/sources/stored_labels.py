"""Turns a label that is stored as an object, in a Dataset, a shard or a .beton file, into text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import cells
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.problems.named_values import values_label


def _plain(value: Any) -> Any:
    """Return an array, a tensor or a tuple as a list, and one that holds a single item as that."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set):
        items = [_plain(item) for item in value]
        return items[0] if len(items) == 1 else items
    return int(value) if isinstance(value, bool) else value


def _refusal(label: Any, where: str) -> InputError:
    return InputError(
        f"{where} needs a name, a number, a list of either, or numbers by name as its label; "
        f"got {str(label)[:60]}."
    )


def _number(value: Any, where: str) -> float | None:
    value = _plain(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    found = cells.number(str(value))
    if found is None:
        raise _refusal(value, where)
    return found


def label_text(label: Any, names: Sequence[str] | None, data: Data, where: str) -> str:
    """Where the classes are named, a whole number is an index into them."""
    if isinstance(label, Mapping):
        return values_label({normalize_unicode(str(k)): _number(value, where) for k, value in label.items()})
    value = _plain(label)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return repr(value)
    if isinstance(value, list):
        return repr([_number(item, where) for item in value])
    if not isinstance(value, int | float):
        raise _refusal(label, where)
    if not float(value).is_integer():
        return repr(value)
    if names is None or data.task == "regression":
        return str(int(value))
    if not 0 <= value < len(names):
        raise InputError(f"{where} has the label {value}, but {len(names)} classes are named.")
    return str(names[int(value)])


def new_listing(reader: str, names: Sequence[str] | None, data: Data) -> Listing:
    """Return an empty listing for a source of such labels."""
    return Listing(
        reader, classes=None if names is None else list(names), label_columns=data.label_fields or ["label"]
    )
