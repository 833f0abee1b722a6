"""Puts the page together from the files in `static/`: with its data for a report, or else live."""

from typing import Any

from thawtune.search.page.static_files import content_policy, joined, render, static

# In this order they are one script, in which each uses what stands before it.
_SCRIPTS = (
    "dom.js",
    "text.js",
    "viewer.js",
    "plots.js",
    "charts.js",
    "model.js",
    "top.js",
    "fit.js",
    "filters.js",
    "leaderboard.js",
    "gallery.js",
    "mistakes.js",
    "tags.js",
    "numbers.js",
    "trial.js",
    "overview.js",
    "main.js",
)
MARK = " · thawtune</title>".encode()


def chart_library() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def document(title: str, parts: dict[str, Any] | None) -> bytes:
    """Return the page's HTML. Without `parts`, it asks its server for them and for the chart library."""
    script = joined(_SCRIPTS)
    is_live = parts is None
    library = "" if is_live else chart_library()
    return render(
        static("page.html"),
        title=title,
        parts=parts,
        policy=content_policy(filter(None, (script, library)), has_server=is_live),
        style=joined(["base.css", "page.css"]),
        script=script,
        library=library,
    )
