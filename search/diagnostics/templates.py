"""Renders the pages of this folder, in which users' text is always escaped."""

import importlib.resources
from collections.abc import Mapping
from typing import Any

import jinja2


def render_page(template_name: str, values: Mapping[str, Any]) -> bytes:
    source = (importlib.resources.files("thawtune.search.diagnostics") / template_name).read_text("utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(values).encode(errors="replace")
