"""Puts the page together from the files in `static/`: with its data for a report, or else live."""

from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.reports.page.html_file import content_policy, free_place, joined, render, static
from thawtune.search.reports.page.parts import Parts
from thawtune.search.reports.page.status_part import Snapshot
from thawtune.trainables.io.storage import Folder, Location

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
    "strategy.js",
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


def write_report(results: Results, to: Location | None, images: bool, explains: bool) -> str:
    folder, name = free_place(to or results.folder.files / "report.html", "--to", "a report", MARK)
    source = Parts(results, images, explains, is_served=False)
    parts = source.quick(Snapshot(results))
    parts = parts | source.images(results, parts["mistakes"]) | source.importance(results)
    shown = [results.folder.location, *(source.pictures.held_files if source.pictures else ())]
    Folder(folder.location, shown).write(name, document(parts["sweep"]["title"], parts))
    return folder / name
