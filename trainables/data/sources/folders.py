"""Walks folders, and lists the images of class folders."""

import os
from collections.abc import Iterator

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.trainables.data.decode.image import SUFFIXES, UNSUPPORTED_SUFFIXES
from thawtune.trainables.data.sources.listing import (
    MAX_IMAGES,
    SPLIT_NAMES,
    Entry,
    Listing,
    ProgressTicker,
)

MAX_DEPTH = 32
NO_IMAGE = "without an image extension"
_LITTER = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "desktop.ini", "icon\r"),
}


def children(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [
                e for e in entries if not e.name.startswith((".", "~$")) and e.name.lower() not in _LITTER
            ]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: normalize_unicode(entry.name))


def subfolders(folder: str) -> list[os.DirEntry[str]]:
    return [child for child in children(folder) if os.path.isdir(child.path)]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + UNSUPPORTED_SUFFIXES)


def walk(folder: str, visited: set[str] | None = None, depth: int = 0) -> Iterator[str]:
    """Yield every file below `folder`. Follow symlinks, but enter no folder twice."""
    visited = set() if visited is None else visited
    real = os.path.realpath(folder)
    if real in visited:
        return
    if depth > MAX_DEPTH:
        raise InputError(f"{folder}: folders may nest {MAX_DEPTH} deep.")
    visited.add(real)
    for child in children(folder):
        is_folder = os.path.isdir(child.path) if child.is_symlink() else child.is_dir()
        if is_folder:
            yield from walk(child.path, visited, depth + 1)
        else:
            yield child.path


def has_images(folder: str) -> bool:
    return any(map(is_image_name, walk(folder)))


def _has_classes(folder: str) -> bool:
    return any(has_images(child.path) for child in subfolders(folder))


def exact_split_folders(root: str) -> dict[str, str]:
    folders = subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_NAMES]
    others = [folder.name for folder in folders if folder not in named and has_images(folder.path)]
    labelled = [folder for folder in named if _has_classes(folder.path)]
    if not named or (others and not labelled):
        return {"train": root}  # as with the classes bus, car and train
    return {SPLIT_NAMES[folder.name.lower()]: folder.path for folder in labelled}


def list_classes(folder: str, split: str, root: str, listing: Listing) -> None:
    ticker = ProgressTicker(f"Listing {folder}")
    classes = subfolders(folder)
    # A link back to the root, or to another class, must not pour those images into this class.
    fences = {os.path.realpath(path) for path in (root, folder, *(child.path for child in classes))}
    foreign = []
    empty = []
    for child in classes:
        before = len(listing.entries)
        label = normalize_unicode(child.name)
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
    loose = [child.path for child in children(folder) if child.is_file() and is_image_name(child.name)]
    listing.left_out |= dict.fromkeys(foreign, NO_IMAGE)
    listing.left_out |= dict.fromkeys(loose, "outside any class folder")
    ignored = {"files without an image extension": foreign, "folders without images": empty}
    for what, paths in (ignored | {"images outside any class folder": loose}).items():
        if paths:
            listing.warnings.append(f"Ignoring {what}: {first_few(paths, 3)}.")
