"""Knows what thawtune itself has written, so that none of it is found as images or labels.

Each is known by its content, since a user's own folder or table may have any name.
"""

import itertools
import os
import re

from thawtune.trainables.data.sources.table import Table

HEAT_MAP_SOFTWARE = "thawtune explain"
_RECORDS = ("sweep.json", "model.json", "thawtune-pack.json")  # of a run folder, an export and a pack
_RECORD_START = re.compile(rb'\{\s*"format":\s*\d+,')
_LEASE = re.compile(r"[0-9a-f]{32}\.json")
# Only this many names in a folder are looked at.
_NAMES = 16
_START = 128  # bytes
_MAX_ANSWER = 2000  # characters
# The columns of `predict`, `errors` and `audit`, as CSV or JSON, in this release and in earlier ones.
_COLUMNS = re.compile(
    r"path,(label,probability(,(label_2|top|unknown|error)\b|$)|labels,probabilit(y_|ies,)|values,intervals\b"
    r"|predicted_[^,]*.*,low_.*,high_|label,predicted,probability\b|labels,predicted,missed\b"
    r"|values,predicted\b|exclude,problem,split\b)"
)
_PRINTED_ANSWER = re.compile(r"(  [01]\.\d{3}|\(no tag\))( +unknown)?$|  \(\S+ to \S+\)|^error: ")


def _start_of(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(_START)
    except OSError:
        return b""


def _first_names(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in itertools.islice(entries, _NAMES)]
    except OSError:  # the listing says why
        return []


def _has_heat_maps(folder: str, names: list[str]) -> bool:
    signature = f"Software\0{HEAT_MAP_SOFTWARE}".encode()
    return bool(names) and all(
        name.endswith(".png") and signature in _start_of(os.path.join(folder, name)) for name in names
    )


def is_own_folder(folder: str) -> bool:
    """Return whether this is a run folder, also one that is starting, an export, a pack or heat maps."""
    names = _first_names(folder)
    records = [name for name in _RECORDS if name in names or len(names) == _NAMES]
    if any(_RECORD_START.match(_start_of(os.path.join(folder, name))) for name in records):
        return True
    if "leases" in names and set(names) <= {"leases", "inputs"}:
        return all(map(_LEASE.match, _first_names(os.path.join(folder, "leases"))))
    return _has_heat_maps(folder, names)


def is_own_table(table: Table) -> bool:
    """Return whether a table holds a model's answers or an audit's findings."""
    if table.kind == "list":  # as after `thawtune predict > answers.txt`
        return all(_PRINTED_ANSWER.search(cells[-1][:_MAX_ANSWER]) for _, cells in table.rows)
    return _COLUMNS.match(",".join(table.header[:4]).lower()) is not None
