"""Lists the images that a table names or holds."""

import itertools
import os

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_unicode, normalize_word
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.containers import embedded_member
from thawtune.trainables.data.sources.id_groups import id_columns, likely_group
from thawtune.trainables.data.sources.image_paths import ImageFinder
from thawtune.trainables.data.sources.labels import SEVERAL_LABELS, check_labels, whole
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, Entry, Listing
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_files import read_table
from thawtune.trainables.data.sources.vocabulary import words


def list_tables(paths: list[str], data: Data) -> Listing:
    """List several files of one data set. Each file's name, or else its folder's, may give its split."""
    listing = Listing("decoded")
    splits = {}
    for path in paths:
        named = (
            SPLIT_NAMES[w] for name in path.split(os.sep)[:-3:-1] for w in words(name) if w in SPLIT_NAMES
        )
        splits[path] = next(named, "train")
    are_several = len(set(splits.values())) > 1
    for path, split in splits.items():
        try:
            listing.take(list_table(path, data), split if are_several else None)
        except columns.NoLabelsError:
            if split != "test" or not are_several:
                raise
            listing.warnings.append(f"Not used, as it has no labels: {path}.")
    return listing


def list_table(path: str, data: Data) -> Listing:
    table = read_table(path, data)
    listing = Listing("decoded")
    places = columns.find_columns(table, data)
    cells = columns.read_labels(table, places, data, listing.warnings)
    labels = [normalize_unicode(whole(cell)) for cell in cells]
    if not any(labels):
        raise columns.NoLabelsError(f"{path}: no row has a label.")
    listing.classes = declared_classes(table, places)
    if "group" not in places and data.group_field is None:
        _guess_group_column(table, places, len(set(labels)), listing)
    listing.has_split_column = "split" in places
    if "split" not in places and data.split_field is None:
        listing.warnings += columns.unused_splits(table, places, set(labels))

    entries = row_entries(table, places, labels, data, ImageFinder)
    listing.entries = distinct_entries(table, places, entries)
    repeats = len(entries) - len(listing.entries)
    if repeats:
        listing.warnings.append(f"{path}: {repeats} repeated rows are counted once.")
    if data.group_field is None:
        listing.ids = _ids_by_column(table, places, entries)
    _check_spellings(path, set(labels))
    listing.warnings += check_labels(path, labels, data.classes or listing.classes)
    return listing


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
        if first != entry:
            message = f"{table.path}: lines {first_line} and {line} disagree about {cells[places['image']]}."
            if first.label != entry.label:
                message += f" {SEVERAL_LABELS}"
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
        where = f"{table.path}, line {line}"
        given = {role: cells[place] for role, place in places.items()}
        image = given["image"]
        split = splits.get(normalize_word(given.get("split", "train")))
        if not (image or sizes) or not label:
            raise InputError(f"{where}: the row needs an image and a label. Fill it in or remove it.")
        if {"\n", "\0"} & set(image + label):
            raise InputError(f"{where}: a cell runs over several lines. Check its quotation marks.")
        if split is None:
            raise InputError(
                f"{where}: the split must be train, val or test; got '{given['split']}'. "
                "If that is another column, set data.split_field: none."
            )
        group = normalize_unicode(whole(given.get("group", ""))).casefold()
        if finder is not None:
            entries.append(Entry(finder.find(image, (label, given.get("split", ""))), label, split, group))
        else:
            member = embedded_member(normalize_unicode(image), row, column)
            size = starts[row + 1] - starts[row]
            entries.append(Entry(table.path, label, split, group, member, starts[row], size))
    return entries


def _check_spellings(path: str, labels: set[str]) -> None:
    spelt: dict[str, str] = {}
    for label in sorted(labels):
        other = spelt.setdefault(" ".join(label.casefold().split()), label)
        if other != label:
            raise InputError(f"{path}: are the labels '{other}' and '{label}' one class? Use one spelling.")
