"""Lists the images without labels that a teacher may label."""

import os

import numpy as np

from thawtune.spaces.errors import InputError
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.data.sources.file_hashes import hash_files
from thawtune.trainables.data.sources.folders import is_image_name, walk
from thawtune.trainables.data.sources.listing import Entry, Listing

UNLABELLED = "unlabelled"


def unlabelled_paths(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        raise InputError(f"data.unlabelled: {folder} is not a folder.")
    paths = list(filter(is_image_name, walk(folder)))
    if not paths:
        raise InputError(f"data.unlabelled: {folder} holds no images.")
    return paths


def unlabelled_split(folder: str, catalog: Catalog, limit: int) -> Split:
    """Return an even sample of the images, each once, and without copies of those that have labels."""
    paths = unlabelled_paths(folder)
    places = np.linspace(0, len(paths) - 1, min(limit, len(paths))).round().astype(int)
    listing = Listing("decoded", [Entry(paths[place], "") for place in places])
    hash_files(listing, f"{UNLABELLED} {folder}", listing.rules)
    labelled = {entry.digest for split in catalog.splits.values() for entry in split.entries}
    entries = list(
        {entry.digest: entry for entry in listing.entries if entry.digest not in labelled}.values()
    )
    nothing = np.zeros(len(entries), np.int64)
    return Split(entries, np.arange(len(entries)), nothing, nothing, catalog.splits["val"].view)
