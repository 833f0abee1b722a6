"""Reads each row's label from a table: from one column, or from a column for each class, tag or target."""

from typing import NamedTuple

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import cells, columns
from thawtune.trainables.data.sources.id_groups import id_columns
from thawtune.trainables.data.sources.listing import NoLabelsError
from thawtune.trainables.data.sources.number_labels import read_numbers
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.vocabulary import ORIGINS, words
from thawtune.trainables.problems.named_values import values_label

_NO_LABELS = {
    *("fold", "folds", "kfold", "cv", "split", "partition", "train", "valid", "test", "index", "unnamed"),
    *("width", "height", "size", "date", "time", "timestamp", "url", "caption", "text", "mask", *ORIGINS),
}
# In a column of 0 and 1, other values count as mistakes if they are under this share of the cells.
_STRAYS = 0.1
_MANY = 20  # different whole numbers


class RowLabels(NamedTuple):
    texts: list[str]  # for each row: a cell, a class, or `NamedValues` without those that are 0
    columns: list[str]
    has_values: bool = False


def read_labels(table: Table, places: dict[str, int], data: Data, warnings: list[str]) -> RowLabels:
    """A lone spare column that is read as the label is added to `places`."""
    header = table.header
    if len(data.label_fields) > 1:
        return _of_named_columns(
            table, [columns.given_place(table, "label", n) for n in data.label_fields], data
        )
    spare = columns.spare_columns(table, places)
    ticked = [place for place in spare if all(cells.tick(row[place]) is not None for _, row in table.rows)]
    if "label" in places:
        together = [*ticked, places["label"]]
        if len(ticked) > 1 and _one_hot_classes(table, together) is not None:
            warnings.append(
                f"The label is '{header[places['label']]}' against all others, though {table.path} has "
                f"one-hot columns for {len(together)} classes. For all of them, leave out data.label_field."
            )
    elif len(spare) == 1 and not _is_named_as_other(header[spare[0]]):
        places["label"] = spare[0]
        warnings.append(f"The column '{header[spare[0]]}' of {table.path} is read as the label.")
    else:
        return _of_spare_columns(table, places, ticked, data, warnings)
    return RowLabels(table.column(places["label"]), [header[places["label"]]])


def _is_named_as_other(name: str) -> bool:
    return not _NO_LABELS.isdisjoint(words(name))


def _names(table: Table, chosen: list[int]) -> list[str]:
    names = [normalize_unicode(table.header[place]) for place in chosen]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{table.path}: two columns are called '{name}'. Keep one.")
    return names


def _of_classes_or_tags(table: Table, chosen: list[int], data: Data) -> list[int]:
    """Drop flags such as `is_valid`, and the columns that `data.classes` does not name."""
    chosen = [p for p in chosen if not {"fold", "valid", "train"} & set(words(table.header[p])[1:])]
    return [place for place in chosen if table.header[place] in (data.classes or ())] or chosen


def _one_hot_classes(table: Table, chosen: list[int]) -> RowLabels | None:
    classes = []
    for _, row in table.rows:
        ticks = [cells.answer(row[place]) for place in chosen]
        if ticks.count(True) != 1 or None in ticks:
            return None
        classes.append(table.header[chosen[ticks.index(True)]])
    return RowLabels(classes, [normalize_unicode(table.header[place]) for place in chosen])


def _strays(table: Table, place: int) -> list[tuple[int, str]]:
    return [
        (line, row[place])
        for line, row in table.rows
        if cells.answer(row[place]) is None and not cells.is_unknown(row[place])
    ]


def _is_of_tags(table: Table, place: int) -> bool:
    """Return whether a column is meant to say yes or no. It may have stray cells, or -1."""
    strays = [cell for _, cell in _strays(table, place) if cells.whole(cell) != "-1"]
    answers = sum(cells.answer(cell) is not None for cell in table.column(place))
    return len(strays) < _STRAYS * answers


def _of_tags(table: Table, chosen: list[int], data: Data) -> RowLabels:
    if data.task in ("auto", "multiclass") and (classes := _one_hot_classes(table, chosen)) is not None:
        return classes
    has_zeros = any(cells.answer(row[place]) is False for _, row in table.rows for place in chosen)
    for place in chosen:
        for line, cell in _strays(table, place):
            if has_zeros or cells.whole(cell) != "-1":  # without any 0, it stands for absent
                raise InputError(
                    f"{table.where(line)}: '{table.header[place]}' must be 0 or 1, or empty if unknown; got "
                    f"'{cell[:60]}'. If these columns are quantities, set data.task: regression."
                )
    names = _names(table, chosen)
    texts: list[str] = []
    for line, row in table.rows:
        values: dict[str, float | None] = {}
        for name, place in zip(names, chosen, strict=True):
            if cells.answer(row[place]):
                values[name] = 1
            elif cells.is_unknown(row[place]):
                values[name] = None
        if data.task == "multiclass" and list(values.values()) != [1]:
            _refuse_as_class(table.where(line), values)
        texts.append(values_label(values))
    return RowLabels(texts, names, has_values=True)


def _refuse_as_class(where: str, values: dict[str, float | None]) -> None:
    for name, value in values.items():
        if value is None:
            raise InputError(f"{where}: '{name}' must be 0 or 1, as the task is multiclass.")
    raise InputError(
        f"{where}: it has a 1 for {first_few(values) or 'no class'}, but the task is multiclass. "
        "Name the one-hot columns in data.classes, or one column in data.label_field."
    )


def _of_numbers(table: Table, chosen: list[int]) -> RowLabels:
    names = _names(table, chosen)
    by_column = []
    for name, place in zip(names, chosen, strict=True):
        texts = table.column(place)
        by_column.append(map(read_numbers(table.path, name, set(texts)).get, texts))
    rows = (zip(names, values, strict=True) for values in zip(*by_column, strict=True))
    labels: list[str] = [values_label({name: value for name, value in row if value != 0}) for row in rows]
    return RowLabels(labels, names, has_values=True)


def _of_named_columns(table: Table, chosen: list[int], data: Data) -> RowLabels:
    def is_empty(place: int) -> bool:
        return all(map(cells.is_unknown, table.column(place)))

    are_tags = all(_is_of_tags(table, place) or is_empty(place) for place in chosen)
    if data.task == "regression" or (data.task == "auto" and not are_tags):
        return _of_numbers(table, chosen)
    return _of_tags(table, chosen, data)


def _is_measured(table: Table, place: int, data: Data) -> bool:
    known = {cells.whole(cell) for cell in table.column(place) if not cells.is_unknown(cell)}
    numbers = list(filter(cells.is_number, known))
    if 2 * len(numbers) <= len(known):  # a few other cells are named when the numbers are read
        return False
    return data.task == "regression" or len(numbers) > _MANY or not all(map(cells.is_whole, numbers))


def _of_spare_columns(
    table: Table, places: dict[str, int], ticked: list[int], data: Data, warnings: list[str]
) -> RowLabels:
    """`ticked` are the spare columns that have 0 or 1 in every row."""
    ticked = _of_classes_or_tags(table, ticked, data)
    may_be_classes = len(ticked) > 1 and data.task in ("auto", "multiclass")
    if may_be_classes and (classes := _one_hot_classes(table, ticked)) is not None:
        return classes
    spare = columns.spare_columns(table, places)
    tags = _of_classes_or_tags(table, [place for place in spare if _is_of_tags(table, place)], data)
    ids = id_columns(table, places)
    others = [p for p in spare if p not in tags and p not in ids and not _is_named_as_other(table.header[p])]
    if len(tags) > 1 and data.task != "regression" and (len(tags) > len(others) or data.task != "auto"):
        labels = _of_tags(table, tags, data)
        if others and labels.has_values:
            names = first_few(repr(table.header[place]) for place in others)
            warnings.append(
                f"Not used: {names} of {table.path}. data.label_field can name the columns to read."
            )
        return labels
    are_targets = len(others) > 1 and not tags and all(_is_measured(table, place, data) for place in others)
    if are_targets and data.task in ("auto", "regression"):
        labels = _of_numbers(table, others)
        warnings.append(
            f"The columns {first_few(map(repr, labels.columns))} of {table.path} are read as the targets. "
            "data.label_field can name others."
        )
        return labels
    for place in others:
        if columns.bare(table.header[place]) == "tags":
            places["label"] = place
            return RowLabels(table.column(place), [table.header[place]])
    raise NoLabelsError(
        f"{columns.lacking(table, 'label')} It takes a list too, for tags or several targets."
    )
