"""Finds out whether cells list several tags, and cuts them apart."""

import re
from collections import Counter
from collections.abc import Collection

from thawtune.trainables.data.sources.cells import MISSING

_SEPARATORS = ("|;", ",", "+/", " ")


def cut_tags(cell: str, separators: str) -> list[str]:
    """A cell such as `nan` is what pandas writes for an empty one."""
    if cell.lower() in MISSING[2:]:
        return []
    parts = re.split(f"[{re.escape(separators)}]", cell) if separators else [cell]
    return [tag for part in parts if (tag := part.strip(" '\""))]


def evident_separators(names: Collection[str], declared: Collection[str]) -> str | None:
    """Return the marks by which some labels are lists of others. `red fox` beside `fox` alone is no list.

    A name in `declared` is never a list.
    """
    for marks in _SEPARATORS:
        parts = {name: [name] if name in declared else cut_tags(name, marks) for name in {*names, *declared}}
        uses = Counter(part for own in parts.values() for part in set(own))
        alone = {own[0] for own in parts.values() if len(own) == 1}
        lengths = {len(own) for own in parts.values() if own}
        are_combinations = sum(map(bool, parts.values())) > len(uses) and len(lengths) > 1
        for own in parts.values():
            shared = [uses[part] > 1 for part in own]
            is_made_of_others = alone.issuperset(own) or (are_combinations and all(shared))
            if len(set(own)) > 1 and (is_made_of_others or (marks == "|;" and any(shared))):
                return marks
    return None


def separators_of_tags(names: Collection[str], declared: Collection[str]) -> str:
    """Return the marks between tags, for cells that are known to list them. A space has to be evident."""
    for marks in _SEPARATORS[:2]:
        if any(set(marks) & set(name) for name in names if name not in declared):
            return marks
    return evident_separators(names, declared) or ""
