"""Lists class folders, alone or under train/, val/ and test/."""

import os
from collections.abc import Iterator

from thawtune.spaces.errors import InputError, some
from thawtune.trainables.data.listing import MAX_IMAGES, SPLIT_NAMES, Entry, Listing, Ticker, composed
from thawtune.trainables.data.pictures import SUFFIXES, UNSUPPORTED_SUFFIXES

MAX_DEPTH = 32
_LITTER = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "desktop.ini", "icon\r"),
}


def _children(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _LITTER]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: composed(entry.name))


def _subfolders(folder: str) -> list[os.DirEntry[str]]:
    return [child for child in _children(folder) if os.path.isdir(child.path)]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + UNSUPPORTED_SUFFIXES)


def walk(folder: str, visited: set[str] | None = None, depth: int = 0) -> Iterator[str]:
    """Every file below `folder`, through symlinks, entering no folder twice."""
    visited = set() if visited is None else visited
    real = os.path.realpath(folder)
    if real in visited:
        return
    if depth > MAX_DEPTH:
        raise InputError(f"{folder}: folders may nest {MAX_DEPTH} deep.")
    visited.add(real)
    for child in _children(folder):
        is_folder = os.path.isdir(child.path) if child.is_symlink() else child.is_dir()
        if is_folder:
            yield from walk(child.path, visited, depth + 1)
        else:
            yield child.path


def _has_images(folder: str) -> bool:
    return any(map(is_image_name, walk(folder)))


def _has_classes(folder: str) -> bool:
    return any(_has_images(child.path) for child in _subfolders(folder))


def list_folder(root: str, field: str) -> Listing:
    listing = Listing("decoded")
    splits = _split_folders(root, field, listing)
    for split, folder in splits.items():
        _list_classes(folder, split, root, listing)
    if not listing.entries:
        raise InputError(f"{field}: {root} has no class folders with images. Put each class in its own.")
    return listing


def _split_folders(root: str, field: str, listing: Listing) -> dict[str, str]:
    folders = _subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    others = [folder.name for folder in folders if folder not in named and _has_images(folder.path)]
    labelled = [folder for folder in named if _has_classes(folder.path)]
    if not named or (others and not labelled):
        return {"train": root}  # as with the classes bus, car and train
    splits: dict[str, str] = {}
    for folder in labelled:
        split = SPLIT_NAMES[folder.name.lower()]
        if split in splits:
            raise InputError(f"{field}: both {splits[split]} and {folder.path} could be the {split} split.")
        splits[split] = folder.path
    if "train" not in splits:
        raise InputError(f"{field}: {root} has {named[0].name}/ but no train/ with a folder for each class.")
    if others and len(named) == 1:
        raise InputError(
            f"{field}: {splits['train']} could be a split or a class, since {some(others)} stand beside it. "
            "If it is the split, give its own path; if it is a class, rename it."
        )
    ignored = others + [folder.name for folder in named if folder not in labelled]
    if ignored:
        listing.warnings.append(f"Not used, as they are not splits with class folders: {some(ignored)}.")
    return splits


def _list_classes(folder: str, split: str, root: str, listing: Listing) -> None:
    ticker = Ticker(f"Listing {folder}")
    classes = _subfolders(folder)
    # A link back to the root, or to another class, must not pour those images into this class.
    fences = {os.path.realpath(path) for path in (root, folder, *(child.path for child in classes))}
    foreign, empty = [], []
    for child in classes:
        before, label = len(listing.entries), composed(child.name)
        for path in walk(child.path, fences - {os.path.realpath(child.path)}):
            if is_image_name(path):
                listing.entries.append(Entry(path, label, split))
            else:
                foreign.append(path)
            ticker.at(len(listing.entries))
            if len(listing.entries) > MAX_IMAGES:
                raise InputError(f"{root} holds more than {MAX_IMAGES:,} images. Search on a part of them.")
        if len(listing.entries) == before:
            empty.append(child.path)
    loose = [child.path for child in _children(folder) if child.is_file() and is_image_name(child.name)]
    ignored = {"files without an image extension": foreign, "folders without images": empty}
    for what, paths in (ignored | {"images outside any class folder": loose}).items():
        if paths:
            listing.warnings.append(f"Ignoring {what}: {some(paths, 3)}.")
