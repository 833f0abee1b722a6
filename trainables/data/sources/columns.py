"""Which column of a table has the image, the label, the split and the group."""

import functools
import re

from thawtune.spaces.errors import InputError, first_few, suggest
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.labels import SEVERAL_LABELS, whole
from thawtune.trainables.data.sources.listing import SPLIT_NAMES
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.vocabulary import ORIGINS, words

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
_NO_LABELS = {
    *("fold", "folds", "kfold", "cv", "split", "partition", "train", "valid", "test", "index", "unnamed"),
    *("width", "height", "size", "date", "time", "timestamp", "url", "caption", "text", "mask", *ORIGINS),
}
_TICKS = {"1": True, "true": True, "0": False, "false": False}


class NoLabelsError(InputError):
    """A table lists images without labels."""


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def named(header: list[str], role: str, data: Data) -> list[int]:
    given = getattr(data, f"{role}_field")
    for names in [[bare(given)]] if given else [tier.split() for tier in _USUAL_NAMES[role]]:
        if found := [index for index, name in enumerate(header) if bare(name) in names]:
            return found
    return []


def roles_named(header: list[str], data: Data) -> int:
    return sum(bool(named(header, role, data)) for role in _USUAL_NAMES)


def find_columns(table: Table, data: Data) -> dict[str, int]:
    """Return the position of each column by its role. The label's may be missing."""
    path = table.path
    header = table.header
    places = {}
    for role in _USUAL_NAMES:
        found = named(header, role, data)
        given = getattr(data, f"{role}_field")
        if role == "image" and table.embedded and not given:
            embedded = [header.index(name) for name in table.embedded]
            found = [place for place in found if place in embedded] or embedded
        if len(found) > 1:
            names = " and ".join(f"'{header[index]}'" for index in found)
            raise InputError(f"{path}: {names} could each be the {role} column. Set data.{role}_field.")
        if given and not found and (role, given.lower()) not in (("split", "none"), ("group", "none")):
            kind = NoLabelsError if role == "label" else InputError
            raise kind(f"data.{role}_field: {path} has no column '{given}'. {suggest(given, header)}")
        if found:
            places[role] = found[0]
    if "image" not in places:
        raise InputError(_lacking(table, "image"))
    return places


def _lacking(table: Table, role: str) -> str:
    return (
        f"{table.path}: no {role} column among {first_few(table.header, 12)}. "
        f"Start the file with a header such as `path,label`, or set data.{role}_field."
    )


def spare_columns(table: Table, places: dict[str, int]) -> list[int]:
    return [place for place, name in enumerate(table.header) if name and place not in places.values()]


def read_labels(table: Table, places: dict[str, int], data: Data, warnings: list[str]) -> list[str]:
    """Return each row's label: from the label column, the only spare column, or one-hot columns.

    A spare column that is read as the label is added to `places`.
    """
    spare = spare_columns(table, places)
    header = table.header
    ticked = [p for p in spare if all(_tick(cells[p]) is not None for _, cells in table.rows)]
    if "label" in places:
        together = [*ticked, places["label"]]
        if len(ticked) > 1 and all(len(_ticks(cells, together)) == 1 for _, cells in table.rows):
            warnings.append(
                f"The label is '{header[places['label']]}' against all others, though {table.path} has "
                f"one-hot columns for {len(together)} classes. For all of them, leave out data.label_field."
            )
        return table.column(places["label"])
    if len(spare) == 1 and not _NO_LABELS & set(words(header[spare[0]])):
        places["label"] = spare[0]
        warnings.append(f"The column '{header[spare[0]]}' of {table.path} is read as the label.")
        return table.column(spare[0])
    ticked = [place for place in ticked if not {"fold", "valid", "train"} & set(words(header[place])[1:])]
    ticked = [place for place in ticked if header[place] in (data.classes or ())] or ticked
    if len(ticked) < 2:
        _check_ticks(table, spare)
        raise NoLabelsError(_lacking(table, "label"))
    labels = []
    for line, cells in table.rows:
        names = [header[place] for place in _ticks(cells, ticked)]
        if len(names) != 1:
            _check_ticks(table, [] if names else spare)
            found = f"{first_few(names)}. {SEVERAL_LABELS}" if names else "no class."
            raise InputError(
                f"{table.path}, line {line}: it has a 1 for {found} "
                "Name the one-hot columns in data.classes, or one column in data.label_field."
            )
        labels += names
    return labels


@functools.lru_cache(256)
def _tick(cell: str) -> bool | None:
    return _TICKS.get(whole(cell).lower())


def _check_ticks(table: Table, spare: list[int]) -> None:
    """Refuse a column that is one-hot but for a stray cell, and name that cell."""
    for place in spare:
        strays = [(line, cells[place]) for line, cells in table.rows if _tick(cells[place]) is None]
        if 0 < 10 * len(strays) < len(table.rows):
            line, cell = strays[0]
            raise InputError(
                f"{table.path}, line {line}: '{table.header[place]}' must be 0 or 1; got '{cell}'."
            )


def _ticks(cells: list[str], places: list[int]) -> list[int]:
    return [place for place in places if _tick(cells[place])]


def split_names(column: str) -> dict[str, str]:
    """Return the split for each value of the column. A column such as `is_valid` holds true and false."""
    ticked = next((SPLIT_NAMES[word] for word in words(column) if word in SPLIT_NAMES), None)
    other = "val" if ticked == "train" else "train"
    return SPLIT_NAMES | {cell: ticked if tick else other for cell, tick in _TICKS.items() if ticked}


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
