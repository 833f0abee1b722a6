"""Walks folders, and lists the images of class folders."""

import os
from collections.abc import Callable, Iterable, Iterator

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
from thawtune.trainables.data.sources.own_outputs import is_own_folder

MAX_DEPTH = 32
NO_IMAGE = "without an image extension"
_IMAGE_SUFFIXES = SUFFIXES + UNSUPPORTED_SUFFIXES
_LITTER = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "desktop.ini", "icon\r"),
}


def _unsorted_children(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                is_litter = entry.name.startswith((".", "~$")) or entry.name.lower() in _LITTER
                if not is_litter and not (_is_folder(entry) and is_own_folder(entry.path)):
                    yield entry
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None


def _by_name(entries: Iterable[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    return sorted(entries, key=lambda entry: normalize_unicode(entry.name))


def _is_folder(child: os.DirEntry[str]) -> bool:
    """`is_dir` needs no system call, but it raises for a link that leads in a circle."""
    return os.path.isdir(child.path) if child.is_symlink() else child.is_dir()


def children(folder: str) -> list[os.DirEntry[str]]:
    return _by_name(_unsorted_children(folder))


def subfolders(folder: str) -> list[os.DirEntry[str]]:
    return _by_name(filter(_is_folder, _unsorted_children(folder)))


def other_children(folder: str) -> list[os.DirEntry[str]]:
    """Return the children that are not named as images. Beside a million images, they are few."""
    return _by_name(child for child in _unsorted_children(folder) if not is_image_name(child.name))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def walk(folder: str, visited: set[str] | None = None) -> Iterator[str]:
    """Yield every file below `folder`, by name. Follow symlinks, but enter no folder twice."""
    return _files_below(folder, set() if visited is None else visited, 0, children)


def _files_below(
    folder: str, visited: set[str], depth: int, children_of: Callable[[str], Iterable[os.DirEntry[str]]]
) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in visited:
        return
    if depth > MAX_DEPTH:
        raise InputError(f"{folder}: folders may nest {MAX_DEPTH} deep.")
    visited.add(real)
    for child in children_of(folder):
        if _is_folder(child):
            yield from _files_below(child.path, visited, depth + 1, children_of)
        else:
            yield child.path


def has_images(folder: str) -> bool:
    return any(map(is_image_name, _files_below(folder, set(), 0, _unsorted_children)))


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


def _holds_own_outputs(folder: str) -> bool:
    """Return whether this is a folder such as `runs`."""
    with os.scandir(folder) as entries:
        return any(_is_folder(entry) and is_own_folder(entry.path) for entry in entries)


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
            if len(listing.entries) > MAX_IMAGES:
                raise InputError(f"{root} holds more than {MAX_IMAGES:,} images. Search on a part of them.")
        ticker.at(len(listing.entries))
        if len(listing.entries) == before and not _holds_own_outputs(child.path):
            empty.append(child.path)
    loose = [child.path for child in children(folder) if child.is_file() and is_image_name(child.name)]
    listing.left_out |= dict.fromkeys(foreign, NO_IMAGE)
    listing.left_out |= dict.fromkeys(loose, "outside any class folder")
    ignored = {"files without an image extension": foreign, "folders without images": empty}
    for what, paths in (ignored | {"images outside any class folder": loose}).items():
        if paths:
            listing.warnings.append(f"Ignoring {what}: {first_few(paths, 3)}.")
