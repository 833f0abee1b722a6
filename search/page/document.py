"""Puts the page together from the files in `static/`: with its data for a report, or else live."""

import base64
import hashlib
import importlib.resources
from typing import Any

import jinja2

# In this order they are one script, in which each uses what stands before it.
_SCRIPTS = (
    "dom",
    "text",
    "plots",
    "charts",
    "top",
    "fit",
    "leaderboard",
    "mistakes",
    "tags",
    "numbers",
    "trial",
    "overview",
    "main",
)
MARK = " · thawtune</title>".encode()


def _static(name: str) -> str:
    return (importlib.resources.files("thawtune.search.page") / "static" / name).read_text("utf-8")


def chart_library() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def document(title: str, parts: dict[str, Any] | None) -> bytes:
    """Return the page's HTML. Without `parts`, it asks its server for them and for the chart library."""
    script = "\n".join(_static(f"{name}.js") for name in _SCRIPTS)
    library = "" if parts is None else chart_library()
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
    policy += "style-src 'unsafe-inline'; "  # the chart library writes styles
    policy += f"script-src {_allowed(script)} " + (
        _allowed(library) if library else "'self'; connect-src 'self'"
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    values = {"title": title, "parts": parts, "policy": policy, "style": _static("page.css")}
    page = environment.from_string(_static("page.html")).render(values, script=script, library=library)
    return page.encode(errors="replace")
