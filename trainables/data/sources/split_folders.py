"""Finds the way down to the folders of the splits, and whether a folder holds class folders."""

import os
from collections.abc import Iterable

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import folders, vocabulary
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, Listing
from thawtune.trainables.data.sources.own_outputs import is_own_table
from thawtune.trainables.data.sources.table_files import TABLE_SUFFIXES, read_table


def _is_own_file(path: str) -> bool:
    try:
        return is_own_table(read_table(path, Data(path=path), most=1))
    except InputError:  # which is raised again if its labels are asked for
        return False


def tables_in(places: Iterable[str]) -> list[str]:
    """Return the tables in these folders, without those that thawtune has written."""
    files = (child for place in dict.fromkeys(places) for child in folders.other_children(place))
    tables = [file.path for file in files if file.name.lower().endswith(TABLE_SUFFIXES) and file.is_file()]
    return [path for path in tables if not _is_own_file(path)]


def _holders(folder: str) -> list[os.DirEntry[str]]:
    return [child for child in folders.subfolders(folder) if folders.has_images(child.path)]


def has_classes(folder: str) -> bool:
    names = [child.name for child in _holders(folder)]
    return len(names) > 1 or not all(map(vocabulary.names_no_class, names))


def unwrapped(folder: str, any_name: bool) -> list[str]:
    """Return the way down through folders that hold only one more folder, as unpacking leaves them."""
    way = [folder]
    while len(way) < folders.MAX_DEPTH and len(inner := _holders(way[-1])) == 1:
        is_wrapper = (
            any_name or vocabulary.names_no_class(inner[0].name) or inner[0].name == os.path.basename(way[-1])
        )
        has_loose = any(folders.is_image_name(child.name) for child in folders.children(way[-1]))
        if has_loose or not is_wrapper or not (_holders(inner[0].path) or tables_in([inner[0].path])):
            break
        way.append(inner[0].path)
    return way


def split_folders(root: str, field: str, listing: Listing) -> dict[str, str]:
    paths = {child.name: child.path for child in _holders(root)}
    named = vocabulary.splits_named(paths)
    others = [name for name in paths if name not in named]
    are_bare = all(name.lower() in SPLIT_NAMES for name in named)
    are_flat = not any(_holders(paths[name]) or tables_in([paths[name]]) for name in named)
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
