"""Finds the splits of a folder, and whether the labels of each are in folders or in a table."""

import os
from collections import Counter, defaultdict

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns, folders, vocabulary
from thawtune.trainables.data.sources.id_groups import group_by_names
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, Entry, Listing
from thawtune.trainables.data.sources.nested_folders import settle_nesting
from thawtune.trainables.data.sources.table_files import TABLE_SUFFIXES, read_table
from thawtune.trainables.data.sources.tables import list_table, list_tables

_MAX_TABLES = 10
_ROWS_COMPARED = 5000  # beside class folders
_STRAY_LABELS = 0.05  # the share of a table's rows that may differ from their folders


def list_layout(root: str, field: str, data: Data) -> Listing:
    if not folders.has_images(root):
        files = [path for path in folders.walk(root) if path.lower().endswith(".parquet")]
        if files:
            return list_tables(files, data)
        raise InputError(f"{field}: {root} has no class folders with images. Put each class in its own.")
    passed = _unwrapped(root, any_name=field == "data.path")
    listing = Listing("decoded")
    splits = _split_folders(passed[-1], field, listing)
    in_folders: list[tuple[str, Entry]] = []
    for split, given in splits.items():
        folder = _unwrapped(given, any_name=False)[-1]
        if _has_classes(folder):
            part = Listing("decoded")
            folders.list_classes(folder, split, root, part)
            in_folders += [(folder, entry) for entry in part.entries]
            listing.warnings += part.warnings
            passed += [given, folder]
        elif (labelled := _from_table(given, split, data)) is not None:
            listing.take(labelled, split if len(splits) > 1 else None)
        elif split == "train":
            raise InputError(
                f"{field}: {given} has no class folders with images. {_advice([*passed, given])}"
            )
        else:
            listing.warnings.append(f"Not used, as it has neither class folders nor a table: {given}.")
    if in_folders:
        _check_against_tables(in_folders, passed, field, data, listing)
        listing.entries += settle_nesting(in_folders, field, data.class_level, listing.warnings)
        if data.group_field is None and not any(entry.group for entry in listing.entries):
            group_by_names(listing, root)
    return listing


def _check_against_tables(
    in_folders: list[tuple[str, Entry]], passed: list[str], field: str, data: Data, listing: Listing
) -> None:
    """Compare the labels of class folders with those of the tables that lie beside them."""
    if (data.group_field or "none").lower() != "none":
        raise InputError("data.group_field: class folders have no columns. List the images in a CSV.")
    if data.class_level is not None:
        return
    entries = [entry for _, entry in in_folders]
    for table in _tables(passed)[:_MAX_TABLES]:
        _compare(table, entries, field, data, listing)


def _holders(folder: str) -> list[os.DirEntry[str]]:
    return [child for child in folders.subfolders(folder) if folders.has_images(child.path)]


def _names_no_class(name: str) -> bool:
    return vocabulary.is_filler(name) or bool(vocabulary.splits_named([name]))


def _has_classes(folder: str) -> bool:
    names = [child.name for child in _holders(folder)]
    return len(names) > 1 or not all(map(_names_no_class, names))


def _unwrapped(folder: str, any_name: bool) -> list[str]:
    """Return the way down through folders that hold only one more folder, as unpacking leaves them."""
    way = [folder]
    while len(way) < folders.MAX_DEPTH and len(inner := _holders(way[-1])) == 1:
        is_wrapper = any_name or _names_no_class(inner[0].name) or inner[0].name == os.path.basename(way[-1])
        has_loose = any(folders.is_image_name(child.name) for child in folders.children(way[-1]))
        if has_loose or not is_wrapper or not (_holders(inner[0].path) or _tables([inner[0].path])):
            break
        way.append(inner[0].path)
    return way


def _split_folders(root: str, field: str, listing: Listing) -> dict[str, str]:
    paths = {child.name: child.path for child in _holders(root)}
    named = vocabulary.splits_named(paths)
    others = [name for name in paths if name not in named]
    are_bare = all(name.lower() in SPLIT_NAMES for name in named)
    are_flat = not any(_holders(paths[name]) or _tables([paths[name]]) for name in named)
    if not named or (others and are_flat and (are_bare or len(named) == 1)):
        return {"train": root}  # as with the classes bus, car and train
    splits: dict[str, str] = {}
    for name, split in named.items():
        if splits.setdefault(split, paths[name]) != paths[name]:
            raise InputError(f"{field}: both {splits[split]} and {paths[name]} could be the {split} split.")
    if "train" not in splits:
        raise InputError(f"{field}: {root} has {min(named)}/ but no train/ with a folder for each class.")
    if others and len(named) == 1:
        raise InputError(
            f"{field}: {splits['train']} could be a split or a class, since {first_few(others)} stand "
            "beside it. If it is the split, give its own path; if it is a class, rename it."
        )
    if others:
        listing.warnings.append(f"Not used, as they are not splits with class folders: {first_few(others)}.")
    return splits


def _tables(places: list[str]) -> list[str]:
    files = (child for place in dict.fromkeys(places) for child in folders.children(place))
    return [file.path for file in files if file.name.lower().endswith(TABLE_SUFFIXES) and file.is_file()]


def _advice(places: list[str]) -> str:
    tables = sorted(_tables(places), key=lambda path: "train" not in vocabulary.words(os.path.basename(path)))
    if not tables:
        return "Put each class in its own, or list the labels in a table."
    return f"If the labels are in {' or '.join(tables[:3])}, set data.path to that file."


def _from_table(folder: str, split: str, data: Data) -> Listing | None:
    """List a folder without classes by its only table, or by the one that is called metadata."""
    tables = _tables(_unwrapped(folder, any_name=False))
    tables = [path for path in tables if os.path.basename(path).lower().startswith("metadata.")] or tables
    try:
        return list_table(tables[0], data) if len(tables) == 1 else None
    except columns.NoLabelsError:
        if split == "test":  # as in a competition
            return None
        raise


def _compare(path: str, entries: list[Entry], field: str, data: Data, listing: Listing) -> None:
    """Refuse a table that gives the images of class folders other labels than their folders."""
    try:
        table = read_table(path, data, _ROWS_COMPARED)
    except InputError:
        return
    homes = defaultdict(set)
    for entry in entries:
        homes[os.path.splitext(os.path.basename(entry.location))[0]].add(entry.label)

    def home(cell: str) -> str | None:
        name = cell.replace("\\", "/").rpartition("/")[2]
        found = homes.get(name) or homes.get(os.path.splitext(name)[0], set())
        return min(found) if len(found) == 1 else None

    places = range(len(table.header))
    images = max(
        ([home(cell) for cell in table.column(place)] for place in places), key=lambda c: -c.count(None)
    )
    if 2 * (count := len(images) - images.count(None)) <= len(images):
        return

    def agrees(place: int) -> bool:
        pairs = Counter(pair for pair in zip(images, table.column(place), strict=True) if pair[0] is not None)
        commonest = {folder: n for (folder, _), n in reversed(pairs.most_common())}
        return sum(commonest.values()) >= (1 - _STRAY_LABELS) * count

    labels = columns.named(table.header, "label", data)
    choice = f"To use its labels, set {field} to that file; to keep the folders', set data.class_level: 1."
    if labels and not any(map(agrees, labels)):
        raise InputError(f"{field}: {path} gives the images other labels than their folders do. {choice}")
    if not any(agrees(place) and len(set(table.column(place))) > 1 for place in places):
        listing.warnings.append(f"The classes are the folders, though {path} lists the images. {choice}")
