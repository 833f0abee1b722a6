"""Which column of a table has the image, the label, the split and the group."""

import re
from typing import TYPE_CHECKING

from thawtune.spaces.errors import InputError, some, suggest
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.labels import SEVERAL_LABELS
from thawtune.trainables.data.vocabulary import words

if TYPE_CHECKING:
    from thawtune.trainables.data.table_files import Table

# For each role, tiers of usual names. A later tier counts only if no column has a name from an earlier one.
_USUAL_NAMES = {
    "image": (
        "path filepath filepaths imagepath imgpath",
        "filename file image imagename imagefile img",
        "imageid idcode id",
    ),
    "label": ("label labels", "class classname category target species breed diagnosis"),
    "split": ("split", "set subset dataset"),
    "group": ("group groupid",),
}
# The widest first. Images that share one of these are too alike to stand on both sides of a split.
_ORIGINS = ("patient", "subject", "participant", "person", "case", "lesion", "study", "slide", "video")
_NO_LABELS = {
    *("fold", "folds", "kfold", "cv", "split", "partition", "train", "valid", "test", "index", "unnamed"),
    *("width", "height", "size", "date", "time", "timestamp", "url", "caption", "text", "mask", *_ORIGINS),
}
_TICKS = {
    "1": True,
    "1.0": True,
    "1,0": True,
    "true": True,
    "0": False,
    "0.0": False,
    "0,0": False,
    "false": False,
}


class NoLabelsError(InputError):
    """A table lists images without labels."""


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def named(header: list[str], role: str, data: Data) -> list[int]:
    given = getattr(data, f"{role}_field")
    for names in [[_bare(given)]] if given else [tier.split() for tier in _USUAL_NAMES[role]]:
        if found := [index for index, name in enumerate(header) if _bare(name) in names]:
            return found
    return []


def roles_named(header: list[str], data: Data) -> int:
    return sum(bool(named(header, role, data)) for role in _USUAL_NAMES)


def find_columns(table: "Table", data: Data) -> dict[str, int]:
    """By role. The label's may be missing."""
    path, header, places = table.path, table.header, {}
    for role in _USUAL_NAMES:
        found, given = named(header, role, data), getattr(data, f"{role}_field")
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


def _lacking(table: "Table", role: str) -> str:
    return (
        f"{table.path}: no {role} column among {some(table.header, 12)}. "
        f"Start the file with a header such as `path,label`, or set data.{role}_field."
    )


def _spare(table: "Table", places: dict[str, int]) -> list[int]:
    return [place for place, name in enumerate(table.header) if name and place not in places.values()]


def read_labels(
    table: "Table", places: dict[str, int], data: Data, warnings: list[str], literal: bool
) -> list[str]:
    """From the label's column, from the only other one, which it enters in `places`, or from one-hot ones."""
    spare, header = _spare(table, places), table.header
    ticked = [p for p in spare if all(cells[p].lower() in _TICKS for _, cells in table.rows)]
    if "label" in places:
        together = [*ticked, places["label"]]
        if len(ticked) > 1 and all(len(_ticks(cells, together)) == 1 for _, cells in table.rows):
            warnings.append(
                f"The label is '{header[places['label']]}' against all others, though {table.path} has "
                f"one-hot columns for {len(together)} classes. For all of them, leave out data.label_field."
            )
        return table.column(places["label"])
    if len(spare) == 1 and (literal or not _NO_LABELS & set(words(header[spare[0]]))):
        places["label"] = spare[0]
        warnings.append(f"The column '{header[spare[0]]}' of {table.path} is taken for the label.")
        return table.column(spare[0])
    ticked = [place for place in ticked if not {"fold", "valid", "train"} & set(words(header[place])[1:])]
    ticked = [place for place in ticked if header[place] in (data.classes or ())] or ticked
    if len(ticked) < 2:
        raise NoLabelsError(_lacking(table, "label"))
    labels = []
    for line, cells in table.rows:
        if len(names := [header[place] for place in _ticks(cells, ticked)]) != 1:
            raise InputError(
                f"{table.path}, line {line}: "
                + (f"it has a 1 for {some(names)}. {SEVERAL_LABELS}" if names else "it has a 1 for no class.")
                + " Name the one-hot columns in data.classes, or one column in data.label_field."
            )
        labels += names
    return labels


def _ticks(cells: list[str], places: list[int]) -> list[int]:
    return [place for place in places if _TICKS.get(cells[place].lower())]


def likely_group(table: "Table", places: dict[str, int], classes: int, warnings: list[str]) -> int | None:
    """A column such as `patient_id`, if it has enough values to split by. Other ids may get a warning."""
    origins, doubtful = {}, []
    for place in _spare(table, places):
        name = _bare(table.header[place])
        found = re.fullmatch(rf"({'|'.join(_ORIGINS)})(id|no|nr|num|number|name|code|(instance)?uid)?", name)
        if found or words(table.header[place])[-1:] == ["id"]:
            values = [cell for cell in table.column(place) if cell]
            count = len(set(values))
            if found and 2 * classes <= count < len(values):
                origins[place] = _ORIGINS.index(found[1])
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
