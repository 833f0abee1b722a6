"""Finds the images that come from one patient, video or the like, where the sweep names no groups."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from thawtune.trainables.data.sources.columns import bare, spare_columns
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.vocabulary import ORIGINS, words

_ID_WORDS = {"id", "uid", "uuid", "guid"}
_SOURCES = ("session", "recording", "clip", "sequence", "specimen", "sample", "scan", "series", "user")
_NUMBERED = [re.compile(rf"(?<![a-z]){origin}[ _-]?(?:id)?[ _-]?(\d+)") for origin in ORIGINS]


def _origin(column: str) -> str | None:
    """Return what a column identifies, such as `patient` for `PatientNo`."""
    found = re.fullmatch(
        rf"({'|'.join(ORIGINS)})(id|no|nr|num|number|name|code|(instance)?uid)?", bare(column)
    )
    return found and found[1]


def likely_group(table: Table, places: dict[str, int], classes: int) -> int | None:
    """Return the widest column such as `patient_id` that has enough values to split by."""
    widths = {}
    for place in spare_columns(table, places):
        if origin := _origin(table.header[place]):
            values = [cell for cell in table.column(place) if cell]
            if 2 * classes <= len(set(values)) < len(values):
                widths[place] = ORIGINS.index(origin)
    return min(widths, key=widths.__getitem__, default=None)


def id_columns(table: Table, places: dict[str, int]) -> list[int]:
    """Return the unused columns that are named as ids.

    Whether one can serve as a group is seen at the split.
    """
    found = []
    for place in spare_columns(table, places):
        name = table.header[place]
        ends_as_id = not _ID_WORDS.isdisjoint(words(name)[-1:]) or name.endswith("ID")
        if _origin(name) or ends_as_id or re.fullmatch(rf"({'|'.join(_SOURCES)})(id)?", bare(name)):
            found.append(place)
    return found


def origin_groups(entries: Sequence[Entry], root: str | None) -> tuple[str, list[str]] | None:
    """Group by a folder or file name such as `patient_12`, if several images of a class share it.

    Returns the kind of origin and each entry's group. Only the path below `root` counts; by default, below
    the folder that all entries have in common.
    """
    paths = [entry.member or entry.location for entry in entries]
    all_paths = "\n".join(paths).lower()
    if not any(origin in all_paths for origin in ORIGINS):
        return None
    if root is None:
        root = os.path.commonpath(paths) if all(map(os.path.isabs, paths)) else ""
    start = os.path.join(root, "")
    paths = [path.removeprefix(start).lower() for path in paths]
    for origin, pattern in zip(ORIGINS, _NUMBERED, strict=True):
        if origin not in all_paths:
            continue
        groups = [
            f"{origin} {found[1]}" if origin in p and (found := pattern.search(p)) else "" for p in paths
        ]
        pairs = Counter((e.label, group) for e, group in zip(entries, groups, strict=True) if group)
        # Where a class has one alone, as when the classes are the persons, there is nothing to hold out.
        if len(pairs) < pairs.total() and min(Counter(label for label, _ in pairs).values()) > 1:
            return origin, groups
    return None


def group_by_names(listing: Listing, root: str) -> None:
    if (found := origin_groups(listing.entries, root)) is None:
        return
    origin, groups = found
    listing.entries = [e._replace(group=g) for e, g in zip(listing.entries, groups, strict=True)]
    listing.has_guessed_groups = True
    listing.warnings.append(
        f"Images whose paths name the same {origin} count as a group. `data.group_field: none` ignores that."
    )
