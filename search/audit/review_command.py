"""The command that trains with a review, on the data as the audit has read it."""

import json
import re
import shlex
from typing import Any

from thawtune.spaces.sweep import Data

_OUT = "runs/reviewed"


def _setting(key: str, value: Any) -> str:
    """`--set` reads its value as YAML, of which JSON is a part."""
    is_plain = isinstance(value, str) and re.fullmatch(r"/[\w./-]+|[a-z_]+", value) is not None
    if not is_plain or value in ("null", "true", "false"):
        value = json.dumps(value, ensure_ascii=False)
    return f"--set {shlex.quote(f'data.{key}={value}')}"


def review_command(data: Data, review: str) -> str:
    """Return a line for a shell, or one of Python if the data was an object."""
    settings = Data.without_defaults(data.plain())
    settings["review"] = review
    path = settings.pop("path", None)
    objects = [key for key in ("dataset", "val", "test") if not isinstance(getattr(data, key), str | None)]
    if path and not objects:
        words = [_setting(key, value) for key, value in settings.items()]
        return f"thawtune fit {shlex.quote(path)} --out {_OUT} {' '.join(words)}"
    if path:
        settings["path"] = path
    arguments = [f"{key}={key if key in objects else repr(value)}" for key, value in settings.items()]
    return f"thawtune.fit(thawtune.Data({', '.join(arguments)}), {_OUT!r})"
