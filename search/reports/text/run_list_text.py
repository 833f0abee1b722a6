"""The table that `thawtune list` prints."""

import datetime
from collections.abc import Sequence

from thawtune.search.analysis.run_list import Entry
from thawtune.search.reports.text.summary_text import format_table, score_text
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.storage import shell_path


def _row(entry: Entry) -> Sequence[object]:
    first = (shell_path(entry["folder"]), entry["state"])
    why = f"({entry['message']})" if entry["message"] else ""
    if entry["created_at"] is None:
        return (*first, "-", "-", "-", "-", why)
    began = datetime.datetime.fromisoformat(entry["created_at"]).astimezone().strftime("%Y-%m-%d %H:%M")
    best = "-" if entry["best_value"] is None else f"{score_text(entry['best_value'])} {entry['metric']}"
    return (*first, began, duration_text(entry["seconds"]), entry["trials"], best, why)


def run_list_text(entries: Sequence[Entry], folder: str) -> str:
    if not entries:
        return f"There is no run folder under {'this folder' if folder == '.' else folder}."
    header = ("folder", "state", "began", "time", "trials", "best", "")
    return "\n".join(format_table([header, *map(_row, entries)]))
