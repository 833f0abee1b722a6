"""Which column of a table has the image, the label, the split and the group."""

import re

from thawtune.spaces.errors import InputError, first_few, suggest
from thawtune.spaces.section import as_list
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.cells import TICKS
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, NoLabelsError
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.vocabulary import words

# For each role, tiers of usual names. A later tier counts only if no column has a name from an earlier one.
_USUAL_NAMES = {
    "image": (
        "path filepath filepaths imagepath imgpath",
        "filename file image imagename imagefile img",
        "imageid idcode id",
    ),
    "label": ("label labels", "class classname category target species breed diagnosis", "classid labelid"),
    "split": ("split", "set subset dataset"),
    "group": ("group groupid",),
}


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def called(header: list[str], *names: str) -> list[int]:
    """Return the positions of the columns that have one of these bare names."""
    matches = {name for name in set(header) if bare(name) in names}  # a wide sheet has many empty names
    return [place for place, name in enumerate(header) if name in matches] if matches else []


def _given(role: str, data: Data) -> list[str]:
    return as_list(getattr(data, f"{role}_field") or None)


def named(header: list[str], role: str, data: Data) -> list[int]:
    given = list(map(bare, _given(role, data)))
    for names in [given] if given else [tier.split() for tier in _USUAL_NAMES[role]]:
        if found := called(header, *names):
            return found
    return []


def _no_such_column(table: Table, role: str, name: str) -> InputError:
    kind = NoLabelsError if role == "label" else InputError
    hint = suggest(name, table.header)
    if role == "label" and "," in name:
        hint = f"Write several columns in brackets: [{name}]."
    return kind(f"data.{role}_field: {table.path} has no column '{name}'. {hint}")


def given_place(table: Table, role: str, name: str) -> int:
    """Return the position of one of several columns that the user has named."""
    found = [place for place, other in enumerate(table.header) if other == name]
    found = found or [place for place, other in enumerate(table.header) if bare(other) == bare(name)]
    if not found:
        raise _no_such_column(table, role, name)
    if len(found) > 1:
        raise InputError(f"{table.path}: {len(found)} columns could each be '{name}'. Keep one.")
    return found[0]


def roles_named(header: list[str], data: Data) -> int:
    return sum(bool(named(header, role, data)) for role in _USUAL_NAMES)


def find_columns(table: Table, data: Data) -> dict[str, int]:
    """Return the position of each column by its role. The label's is missing if there are none or several."""
    path = table.path
    header = table.header
    places = {}
    for role in _USUAL_NAMES:
        if role == "label" and len(data.label_fields) > 1:
            continue
        found = named(header, role, data)
        given = getattr(data, f"{role}_field")
        if role == "image" and table.embedded and not given:
            embedded = [header.index(name) for name in table.embedded]
            found = [place for place in found if place in embedded] or embedded
        if len(found) > 1:
            names = " and ".join(f"'{header[index]}'" for index in found)
            raise InputError(f"{path}: {names} could each be the {role} column. Set data.{role}_field.")
        if given and not found and (role, given.lower()) not in (("split", "none"), ("group", "none")):
            raise _no_such_column(table, role, given)
        if found:
            places[role] = found[0]
    if "image" not in places:
        raise InputError(lacking(table, "image"))
    return places


def lacking(table: Table, role: str) -> str:
    return (
        f"{table.path}: no {role} column among {first_few(table.header, 12)}. "
        f"Start the file with a header such as `path,label`, or set data.{role}_field."
    )


def spare_columns(table: Table, places: dict[str, int]) -> list[int]:
    return [place for place, name in enumerate(table.header) if name and place not in places.values()]


def split_names(column: str) -> dict[str, str]:
    """Return the split for each value of the column. A column such as `is_valid` holds true and false."""
    ticked = next((SPLIT_NAMES[word] for word in words(column) if word in SPLIT_NAMES), None)
    other = "val" if ticked == "train" else "train"
    return SPLIT_NAMES | {cell: ticked if tick else other for cell, tick in TICKS.items() if ticked}


def unused_splits(table: Table, places: dict[str, int], labels: set[str]) -> list[str]:
    """Return warnings about split columns that are not used. A one-hot column may be called train."""
    warnings = []
    for place in spare_columns(table, places):
        name = table.header[place]
        cells = {cell.lower() for cell in table.column(place)}
        if len(cells) > 1 and cells <= split_names(name).keys() and name not in labels:
            warnings.append(
                f"The column '{name}' of {table.path} is not used. "
                "If it is the split, set data.split_field to it."
            )
    return warnings
