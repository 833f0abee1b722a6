"""Reads a page's files from `static/` folders, and fills in its template."""

import base64
import hashlib
import importlib.resources
from collections.abc import Iterable
from typing import Any

import jinja2

_SHARED = "thawtune.search.page"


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
