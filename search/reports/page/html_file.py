"""Makes an HTML file from a template and the files in a `static/` folder, and finds a free place for it."""

import base64
import contextlib
import hashlib
import importlib.resources
import os
from collections.abc import Iterable
from typing import Any

import jinja2

from thawtune.search.store.outputs import check_place
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.listing import read_range
from thawtune.trainables.io.storage import Folder, Location

_SHARED = "thawtune.search.reports.page"


def static(name: str, package: str = _SHARED) -> str:
    return (importlib.resources.files(package) / "static" / name).read_text("utf-8")


def joined(names: Iterable[str], package: str = _SHARED) -> str:
    return "".join(static(name, package) for name in names)


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def content_policy(scripts: Iterable[str], has_server: bool = False) -> str:
    """Return a policy under which a page runs only these scripts, and contacts nobody but its own server."""
    own = " 'self'" if has_server else ""
    rules = [
        "default-src 'none'",
        "base-uri 'none'",
        "form-action 'none'",
        "style-src 'unsafe-inline'",  # the chart library writes styles
        f"img-src data:{own}",
        f"script-src {' '.join(map(_hash, scripts))}{own}",
    ]
    if has_server:
        rules.append("connect-src 'self'")
    return "; ".join(rules)


def render(template: str, **values: Any) -> bytes:
    """Users' text is always escaped. The template may extend one of the shared files."""
    loader = jinja2.FunctionLoader(static)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string(template).render(values).encode(errors="replace")


def free_place(to: Location, flag: str, kind: str, mark: bytes) -> tuple[Folder, str]:
    """Return the file's folder and name. Only an earlier file of this kind, known by `mark`, may be there."""
    if os.path.isdir(to):
        raise InputError(f"{flag}: {to} is a folder. Give a file name.")
    place, name = os.path.split(os.fspath(to))
    folder = Folder(place or ".")
    check_place(folder / name, flag)
    with contextlib.suppress(FileNotFoundError):
        if folder.sizes().get(name) != 0 and mark not in read_range(folder / name, 0, 2000):
            raise InputError(f"{flag}: {folder / name} exists and is not {kind}. Choose another name.")
    return folder, name
