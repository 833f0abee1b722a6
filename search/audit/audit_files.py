"""An audit as a CSV that `data.exclude` takes, and in words."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

from thawtune.search.reports.text.summary_text import format_table
from thawtune.search.store.results_table import csv_text
from thawtune.spaces.section import normalize_unicode
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import Folder, shell_path
from thawtune.trainables.problems.registry import PROBLEMS

_CSV = "audit.csv"
_PAGE = "audit.html"
# This many findings of each kind are printed.
_PRINTED = 5
_COLUMNS = ("path", "exclude", "problem", "split", "label", "suggested", "probability", "label_probability")
_OF_COPIES = ("original_path", "original_split", "original_label", "similarity")


def unused_name() -> str:
    """Return a file name that is not in use. An earlier audit may hold the user's decisions."""
    names = itertools.chain(["audit"], (f"audit-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def _rows(values: dict[str, Any], listing: Listing) -> Iterator[list[Any]]:
    """Yield a row for each image. Of a group of copies only the original stays, even if it is suspect.

    What an earlier review has kept stays too.
    """
    originals = {one["original_path"] for one in values["near_duplicates"]}
    rows = {}
    for one in values["suspect_labels"]:
        is_reviewed = normalize_unicode(one["path"]) in listing.reviewed
        is_excluded = one["likely"] and one["path"] not in originals and not is_reviewed
        rows[one["path"]] = one | {"problem": "label", "exclude": "yes" if is_excluded else "no"}
    for one in values["near_duplicates"]:
        are_kept = {normalize_unicode(one[key]) for key in ("path", "original_path")} <= listing.kept_copies
        earlier = rows.get(one["path"], {})
        exclude = earlier.get("exclude", "no") if are_kept else "yes"
        rows[one["path"]] = earlier | one | {"problem": "duplicate", "exclude": exclude}
    yield (header := [*_COLUMNS, *_OF_COPIES])
    for row in rows.values():
        yield [f"{cell:.4f}" if isinstance(cell, float) else cell for cell in map(row.get, header)]


def _headlines(values: dict[str, Any]) -> tuple[str, str]:
    suspects = values["suspect_labels"]
    copies = values["near_duplicates"]
    likely = sum(one["likely"] for one in suspects)
    across = sum(one["across_splits"] for one in copies)
    return (
        f"Labels: {likely:,} very suspect, and {len(suspects) - likely:,} more in doubt.",
        f"Near-duplicates: {len(copies):,}"
        + (f", of which {across:,} across splits, where they make a score too high." if across else "."),
    )


def write_audit(folder: Folder, values: dict[str, Any], page: bytes, listing: Listing) -> dict[str, str]:
    folder.write(_CSV, csv_text(_rows(values, listing)).encode(errors="backslashreplace"))
    folder.write(_PAGE, page)
    return {"csv": folder / _CSV, "page": folder / _PAGE}


def audit_text(values: dict[str, Any]) -> str:
    suspects = [
        (f"  {one['path']}", f"{one['label']}, but looks like {one['suggested']}")
        for one in values["suspect_labels"][:_PRINTED]
    ]
    copies = [f"  {one['path']} ~ {one['original_path']}" for one in values["near_duplicates"][:_PRINTED]]
    labels, duplicates = _headlines(values)
    one, several = PROBLEMS[values["task"]].nouns
    outputs = f"{values['classes']:,} {one if values['classes'] == 1 else several}"
    lines = [f"{values['images']:,} images with {outputs}, as {values['model']} sees them.", ""]
    lines += [
        labels,
        *format_table(suspects),
        duplicates,
        *copies,
        *(f"Note: {note}" for note in values["notes"]),
    ]
    if values["suspect_labels"] or values["near_duplicates"]:
        lines += [
            "",
            f"Next: open {shell_path(values['page'])} in a browser to review them.",
            "Or leave out the very suspect images and the copies unseen, with "
            f"--set data.exclude={shell_path(values['csv'])}",
        ]
    return "\n".join(lines)
