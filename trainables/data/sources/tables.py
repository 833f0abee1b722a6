"""Lists the images that a table names or holds."""

import itertools
import os

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_word
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.containers import embedded_member
from thawtune.trainables.data.sources.id_groups import id_columns, likely_group
from thawtune.trainables.data.sources.image_paths import ImageFinder
from thawtune.trainables.data.sources.labels import SEVERAL_LABELS, check_labels, whole
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, Entry, Listing, normalize_unicode
from thawtune.trainables.data.sources.table_files import Table, read_table
from thawtune.trainables.data.sources.vocabulary import words


def list_tables(paths: list[str], data: Data) -> Listing:
    """Several files of one data set. Each one's name, or else its folder's, may tell its split."""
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


def list_table(path: str, data: Data, literal: bool = False) -> Listing:
    table = read_table(path, data)
    listing = Listing("decoded")
    places = columns.find_columns(table, data)
    labels = [
        normalize_unicode(whole(label, literal))
        for label in columns.read_labels(table, places, data, listing.warnings, literal)
    ]
    if not any(labels):
        raise columns.NoLabelsError(f"{path}: no row has a label.")
    if "label" in places and (names := table.classes.get(table.header[places["label"]])):
        listing.classes = [normalize_unicode(whole(name)) for name in names]
    if not literal and "group" not in places and data.group_field is None:
        group = likely_group(table, places, len(set(labels)))
        if group is not None:
            places["group"] = group
            listing.has_guessed_groups = True
            listing.warnings.append(
                f"Images with the same '{table.header[group]}' count as a group. `data.group_field: none` "
                "ignores it."
            )
    listing.has_split_column = "split" in places
    if "split" not in places and data.split_field is None:
        listing.warnings += columns.unused_splits(table, places, set(labels))
    seen: dict[str, tuple[int, Entry]] = {}
    entries = _entries(table, places, labels, data, literal)
    for (line, cells), entry in zip(table.rows, entries, strict=True):
        first_line, first = seen.setdefault(entry.name, (line, entry))
        if first != entry:
            why = f" {SEVERAL_LABELS}" * (first.label != entry.label)
            raise InputError(
                f"{path}: lines {first_line} and {line} disagree about {cells[places['image']]}.{why}"
            )
    if len(seen) < len(entries):
        listing.warnings.append(f"{path}: {len(entries) - len(seen)} repeated rows are counted once.")
    listing.entries = [entry for _, entry in seen.values()]
    if data.group_field is None:
        for place in id_columns(table, places):
            values = (normalize_unicode(whole(cell)).casefold() for cell in table.column(place))
            named = zip(entries, values, strict=True)
            listing.ids[table.header[place]] = {entry.name: value for entry, value in named if value}
    _check_spellings(path, set(labels))
    listing.warnings += [] if literal else check_labels(path, labels, data.classes or listing.classes)
    return listing


def _entries(
    table: Table, places: dict[str, int], labels: list[str], data: Data, literal: bool
) -> list[Entry]:
    column = table.header[places["image"]]
    entries = []
    sizes = table.embedded.get(column)
    splits = columns.split_names(table.header[places["split"]] if "split" in places else "")
    starts = [0, *itertools.accumulate(sizes or ())]
    finder = None if sizes else ImageFinder(table.path, data.images, table.column(places["image"]), literal)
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
                "If that column is no split, set data.split_field: none."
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
            raise InputError(f"{path}: are the labels '{other}' and '{label}' one class? Spell them alike.")
