"""Keeps the user's paths out of an export.

Each is replaced by a random name. The node cache remembers what that stands for, so that on the machine that
exported it, an export still finds its data and its code.
"""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from thawtune.spaces.cache_folder import cache_folder, cache_place
from thawtune.spaces.errors import StorageError

_HIDDEN = re.compile(r"<private path ([0-9a-f]{16})>")
_NAMES = ("classes", "problem", "label_field", "id2label", "label2id", "label_names")  # such as /m/01g317
_PATHS = "paths"


def _mapped(values: Any, change: Callable[[Any], Any], key: str = "") -> Any:
    """Apply `change` to each text among the values, and to a list of excluded images as a whole."""
    if key in _NAMES:
        return values
    if isinstance(values, dict):
        return {name: _mapped(value, change, name) for name, value in values.items()}
    if isinstance(values, list | tuple) and not (key == "exclude" and values):
        return [_mapped(value, change) for value in values]
    return change(values) if isinstance(values, str | list | tuple) else values


def _hidden(value: str | Sequence[str]) -> str:
    if isinstance(value, str) and not os.path.isabs(value) and not value.lower().startswith("s3://"):
        return value
    key = secrets.token_hex(8)
    with contextlib.suppress(OSError, StorageError):  # then the path is asked for, as on another machine
        folder = cache_folder() / _PATHS
        folder.mkdir(exist_ok=True)
        (folder / key).write_text(json.dumps(value))
    return f"<private path {key}>"


def _recalled(value: Any) -> Any:
    if isinstance(value, str) and (found := _HIDDEN.fullmatch(value)):
        with contextlib.suppress(OSError, ValueError):
            return json.loads((cache_place() / _PATHS / found[1]).read_text())
    return value


def is_hidden(value: Any) -> bool:
    return isinstance(value, str) and _HIDDEN.fullmatch(value) is not None


def with_hidden_paths(values: dict[str, Any]) -> dict[str, Any]:
    return dict(_mapped(values, _hidden))


def with_recalled_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Undo `with_hidden_paths`, as far as this user's cache knows the paths."""
    return dict(_mapped(values, _recalled))
