"""Lists the images that a table names or holds."""

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode, normalize_word
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.cells import is_number, whole
from thawtune.trainables.data.sources.class_files import find_class_file
from thawtune.trainables.data.sources.containers import embedded_member
from thawtune.trainables.data.sources.id_groups import id_columns, likely_group
from thawtune.trainables.data.sources.image_paths import ImageFinder
from thawtune.trainables.data.sources.label_columns import RowLabels, read_labels
from thawtune.trainables.data.sources.labels import check_spellings
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, Entry, Listing, NoLabelsError
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_files import read_table
from thawtune.trainables.data.sources.tag_lists import evident_separators
from thawtune.trainables.data.sources.vocabulary import words
from thawtune.trainables.problems.named_values import NamedValues, values_label

_NUMBERS = re.compile(r"[\d\s,'\[\]]*")  # one, or a list
_TRIED_ROWS = 200_003  # an odd number, since a table of just this length is read twice
# Until it is known whether numbers are classes, they are assumed to be at most this many classes.
_MAX_NUMBERED_CLASSES = 5


def _split_named(path: str) -> str:
    """Return the split that a file's name gives, or else its folder's."""
    in_names = (word for name in path.split(os.sep)[:-3:-1] for word in words(name))
    return next((SPLIT_NAMES[word] for word in in_names if word in SPLIT_NAMES), "train")


def list_tables(tables: Sequence[str | Table], data: Data) -> Listing:
    """List several files of one data set, which may be named for their splits."""
    listing = Listing("decoded")
    paths = [table if isinstance(table, str) else table.path for table in tables]
    splits = list(map(_split_named, paths))
    are_several = len(set(splits)) > 1
    # A test file comes last, so that it is known by then which columns have the labels.
    for table, path, split in sorted(
        zip(tables, paths, splits, strict=True), key=lambda one: one[2] == "test"
    ):
        try:
            listing.take(list_table(table, data), split if are_several else None)
        except NoLabelsError:
            if split != "test" or not are_several:
                raise
            listing.warnings.append(f"Not used, as it has no labels: {path}.")
    return listing


def _read_whole(path: str, data: Data) -> Table:
    """Read a long table only after its first rows have shown a column of images that are there."""
    table = read_table(path, data, _TRIED_ROWS)
    if len(table.rows) != _TRIED_ROWS:  # it is shorter, or of a format that is always read whole
        return table
    place = columns.find_columns(table, data)["image"]
    if table.header[place] not in table.embedded:
        ImageFinder(path, data.images, table.column(place))
    return read_table(path, data)


def list_table(given: str | Table, data: Data) -> Listing:
    """List a label file, or a table that has been read. `settle_task` then says what its labels are."""
    table = _read_whole(given, data) if isinstance(given, str) else given
    listing = Listing("decoded", warnings=list(table.notes), label_sources=[table.path])
    if table.kind == "annotations" and data.task == "multilabel":
        table = dataclasses.replace(table, rows=table.rows + table.unlabelled, unlabelled=[])
    places = columns.find_columns(table, data)
    read = _row_labels(table, places, data, listing)
    if "group" not in places and data.group_field is None:
        _guess_group_column(table, places, _class_count(read, data), listing)
    listing.has_split_column = "split" in places
    if "split" not in places and data.split_field is None:
        listing.warnings += columns.unused_splits(table, places, {*read.texts, *read.columns})

    entries = row_entries(table, places, read.texts, data, ImageFinder)
    if data.task == "multilabel" or (data.task == "auto" and table.kind == "annotations"):
        entries = _with_joined_tags(entries, table)
    listing.entries = distinct_entries(table, places, entries)
    repeats = len(entries) - len(listing.entries)
    if repeats and not isinstance(entries[0].label, NamedValues):
        listing.warnings.append(f"{table.path}: {repeats} repeated rows are counted once.")
    if data.group_field is None:
        taken = {name: place for place, name in enumerate(table.header) if name in read.columns}
        listing.ids = _ids_by_column(table, taken | places, entries)
    if table.unlabelled:
        _leave_out_unlabelled(table, data, listing)
    return listing


def _row_labels(table: Table, places: dict[str, int], data: Data, listing: Listing) -> RowLabels:
    """Read each row's label, and tell the listing what is known of them."""
    read = read_labels(table, places, data, listing.warnings)
    listing.label_columns = read.columns
    listing.has_value_columns = read.has_values
    if read.has_values:
        return read
    labels = _tidied(read.texts, data)
    distinct = set(labels)
    if not any(distinct):
        raise NoLabelsError(f"{table.path}: no row has a label.")
    if "" in distinct:
        listing.first_blank = table.where(table.rows[labels.index("")][0])
    check_spellings(table.path, {label for label in distinct if not is_number(label)})
    listing.classes = declared_classes(table, places)
    is_numbered_list = table.kind == "list" and all(map(_NUMBERS.fullmatch, distinct))
    if is_numbered_list and not (data.classes or data.label_field):
        listing.class_file = find_class_file(table.path)
    return read._replace(texts=labels)


def _tidied(texts: list[str], data: Data) -> list[str]:
    """Write each whole number in one way. Where commas may part tags or thousands, `3,0` stays."""
    distinct = set(texts)
    keeps_commas = data.task in ("multilabel", "regression") or any(
        "," in whole(text) and text[0].isdecimal() for text in distinct
    )
    tidy = {t: normalize_unicode(t if keeps_commas and "," in t else whole(t)) for t in distinct}
    return [tidy[text] for text in texts]


def _class_count(read: RowLabels, data: Data) -> int:
    """Return how many classes a split has to serve. Tags and numbers count as two."""
    distinct = set(read.texts)
    if read.has_values or data.task in ("multilabel", "regression"):
        return 2
    if data.task == "auto" and (all(map(is_number, distinct)) or evident_separators(distinct, ())):
        return min(len(distinct), _MAX_NUMBERED_CLASSES)
    return len(distinct)


def _with_joined_tags(entries: list[Entry], table: Table) -> list[Entry]:
    """Where an image has a row for each of its tags, give each of its rows all of them."""
    tags: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in entries:
        if isinstance(entry.label, NamedValues):
            return entries
        tags[entry.name] |= {entry.label: 1} if entry.label else {}
    if table.kind != "annotations" and all(len(own) <= 1 for own in tags.values()):
        return entries
    if all(len(own) == 1 for own in tags.values()):
        return entries
    return [entry._replace(label=values_label(tags[entry.name])) for entry in entries]


def _leave_out_unlabelled(table: Table, data: Data, listing: Listing) -> None:
    finder = ImageFinder(table.path, data.images, table.column(0))
    names = [cells[0] for _, cells in table.unlabelled]
    for name in names:
        listing.left_out[finder.find(name, ())] = "without a label"
    listing.lacks_untagged = True
    listing.warnings.append(
        f"Leaving out {len(names):,} images that have no label in {table.path}: {first_few(names, 3)}."
    )


def declared_classes(table: Table, places: dict[str, int]) -> list[str] | None:
    """Return the class names that the file itself gives for its label column, as Parquet may."""
    if "label" not in places:
        return None
    names = table.classes.get(table.header[places["label"]], ())
    return [normalize_unicode(whole(name)) for name in names] or None


def _guess_group_column(table: Table, places: dict[str, int], classes: int, listing: Listing) -> None:
    group = likely_group(table, places, classes)
    if group is None:
        return
    places["group"] = group
    listing.has_guessed_groups = True
    listing.warnings.append(
        f"Images with the same '{table.header[group]}' count as a group. `data.group_field: none` ignores it."
    )


def distinct_entries(table: Table, places: dict[str, int], entries: list[Entry]) -> list[Entry]:
    """Drop repeated rows, and refuse rows that disagree about one image."""
    seen: dict[str, tuple[int, Entry]] = {}
    for (line, cells), entry in zip(table.rows, entries, strict=True):
        first_line, first = seen.setdefault(entry.name, (line, entry))
        if first == entry:
            continue
        image = cells[places["image"]]
        message = f"{table.path}: {table.unit}s {first_line} and {line} disagree about {image}."
        if first_line == line:
            message = f"{table.path}: {image} has the labels '{first.label}' and '{entry.label}'."
        if first.label != entry.label and not isinstance(entry.label, NamedValues):
            message += " If an image may have several tags, set data.task: multilabel."
        raise InputError(message)
    return [entry for _, entry in seen.values()]


def _ids_by_column(table: Table, places: dict[str, int], entries: list[Entry]) -> dict[str, dict[str, str]]:
    ids = {}
    for place in id_columns(table, places):
        values = (normalize_unicode(whole(cell)).casefold() for cell in table.column(place))
        named = zip(entries, values, strict=True)
        ids[table.header[place]] = {entry.name: value for entry, value in named if value}
    return ids


def row_entries(
    table: Table, places: dict[str, int], labels: list[str], data: Data, finder_class: type[ImageFinder]
) -> list[Entry]:
    """Return one entry for each row."""
    column = table.header[places["image"]]
    entries = []
    sizes = table.embedded.get(column)
    splits = columns.split_names(table.header[places["split"]] if "split" in places else "")
    starts = [0, *itertools.accumulate(sizes or ())]
    finder = None if sizes else finder_class(table.path, data.images, table.column(places["image"]))
    for row, ((line, cells), label) in enumerate(zip(table.rows, labels, strict=True)):
        given = {role: cells[place] for role, place in places.items()}
        image = given["image"]
        split = splits.get(normalize_word(given["split"])) if "split" in given else "train"
        if not (image or sizes):
            raise InputError(
                f"{table.where(line)}: the row needs an image and a label. Fill it in or remove it."
            )
        if "\n" in image + label or "\0" in image + label:
            raise InputError(
                f"{table.where(line)}: a cell runs over several lines. Check its quotation marks."
            )
        if split is None:
            raise InputError(
                f"{table.where(line)}: the split must be train, val or test; got '{given['split']}'. "
                "If that is another column, set data.split_field: none."
            )
        group = normalize_unicode(whole(given["group"])).casefold() if "group" in given else ""
        if finder is not None:
            hint = "" if isinstance(label, NamedValues) else label  # a folder may be named for the class
            entries.append(Entry(finder.find(image, (hint, given.get("split", ""))), label, split, group))
        else:
            member = embedded_member(normalize_unicode(image), row, column)
            size = starts[row + 1] - starts[row]
            entries.append(Entry(table.path, label, split, group, member, starts[row], size))
    return entries
