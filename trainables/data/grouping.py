"""Finds the images that come from one patient, video or the like, where the sweep names no groups."""

import os
import re
from collections import Counter

from thawtune.trainables.data.columns import bare, spare_columns
from thawtune.trainables.data.listing import Listing
from thawtune.trainables.data.table_files import Table
from thawtune.trainables.data.vocabulary import ORIGINS, words

_NUMBERED = [re.compile(rf"(?<![a-z]){origin}[ _-]?(?:id)?[ _-]?(\d+)") for origin in ORIGINS]


def likely_group(table: Table, places: dict[str, int], classes: int, warnings: list[str]) -> int | None:
    """A column such as `patient_id`, if it has enough values to split by. Other ids may get a warning."""
    origins, doubtful = {}, []
    for place in spare_columns(table, places):
        name = bare(table.header[place])
        found = re.fullmatch(rf"({'|'.join(ORIGINS)})(id|no|nr|num|number|name|code|(instance)?uid)?", name)
        if found or words(table.header[place])[-1:] == ["id"]:
            values = [cell for cell in table.column(place) if cell]
            count = len(set(values))
            if found and 2 * classes <= count < len(values):
                origins[place] = ORIGINS.index(found[1])
            elif (1 if found else 2 * classes) < count < len(values):
                doubtful.append(table.header[place])
    if origins:
        place = min(origins, key=origins.__getitem__)
        name = table.header[place]
        warnings.append(
            f"Images with the same '{name}' count as a group. `data.group_field: none` ignores it."
        )
        return place
    for name in doubtful[:1]:
        warnings.append(
            f"Several rows of {table.path} share a '{name}'. If their images are alike, set data.group_field "
            "to it, so that they stay on one side of the split; otherwise to none."
        )
    return None


def group_by_names(listing: Listing, root: str) -> None:
    """By a folder or file name below `root` such as `patient_12`, if several images of a class share it."""
    paths = [entry.location[len(os.path.join(root, "")) :].lower() for entry in listing.entries]
    for origin, pattern in zip(ORIGINS, _NUMBERED, strict=True):
        groups = [
            f"{origin} {found[1]}" if origin in p and (found := pattern.search(p)) else "" for p in paths
        ]
        pairs = Counter((e.label, group) for e, group in zip(listing.entries, groups, strict=True) if group)
        # Where a class has one alone, as when the classes are the persons, there is nothing to hold out.
        if len(pairs) < pairs.total() and min(Counter(label for label, _ in pairs).values()) > 1:
            listing.entries = [e._replace(group=g) for e, g in zip(listing.entries, groups, strict=True)]
            listing.has_guessed_groups = True
            listing.warnings.append(
                f"Images whose paths name the same {origin} count as a group. `data.group_field: none` "
                "ignores that."
            )
            return
