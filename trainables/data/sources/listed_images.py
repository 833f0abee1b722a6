"""Finds the images that a user's list names, and takes them out of a listing."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import is_remote


def _matched(names: Sequence[str], known: set[str], file: str | None, data: Data) -> dict[str, str]:
    """A relative name starts at the list, the data or a folder above that."""
    roots = [] if file is None else [os.path.dirname(file)]
    for source in (data.images, data.path):
        if source and not is_remote(source):
            roots += [source, *map(str, Path(source).parents)]
    roots = list(dict.fromkeys(roots))

    def find(name: str) -> str | None:
        paths = (os.path.normpath(os.path.join(root, name.replace("\\", "/"))) for root in roots)
        return next((path for path in map(normalize_unicode, (name, *paths)) if path in known), None)

    if found := {name: path for name in names if (path := find(name))}:
        return found
    # Data that has moved is found by the longest ends of the paths, as long as those have a folder.
    homes = {name: os.path.dirname(name.partition("#")[0]) for name in names if os.path.isabs(name)}
    gone = {name: name.split("/") for name, home in homes.items() if not os.path.isdir(home)}
    for cut in range(2, max(map(len, gone.values()), default=0)):
        ends = {
            name: "/".join(parts[cut:]) for name, parts in gone.items() if len(parts) > cut + 1 or "#" in name
        }
        if found := {name: path for name, end in ends.items() if (path := find(end))}:
            return found
    return {}


def find_images(
    names: Sequence[str], file: str | None, key: str, listing: Listing, data: Data
) -> dict[str, str]:
    """Return the image of each name that has one. The names are from `file`, which the setting `key` gives.

    An image is given by its `shown` name, with its accents joined.
    """
    known = [normalize_unicode(entry.shown) for entry in listing.entries]
    found = _matched(names, {*known, *map(normalize_unicode, listing.skipped)}, file, data)
    if not found:
        example = f" They have names such as {known[0]}." if known else ""
        raise InputError(f"{key}: none of {first_few(names, 3)} is among the images.{example}")
    if missing := [name for name in names if name not in found]:
        listing.warnings.append(f"{key} also lists what is not among the images: {first_few(missing, 3)}.")
    return found


def leave_out(images: Collection[str], key: str, listing: Listing) -> None:
    if not images:
        return
    kept = []
    splits = Counter[str]()
    for entry in listing.entries:
        if normalize_unicode(entry.shown) in images:
            splits[entry.split] += 1
        else:
            kept.append(entry)
    if not kept:
        raise InputError(f"{key}: it leaves no image.")
    listing.entries = kept
    listing.left_out |= dict.fromkeys(sorted(images), f"in {key}")
    listing.skipped = {
        name: why for name, why in listing.skipped.items() if normalize_unicode(name) not in images
    }
    held = splits.total() - splits["train"]
    scored = f" Of those, {held:,} would have been scored, so scores may be higher." if held else ""
    listing.warnings.append(f"Leaving out {len(images):,} images ({key}).{scored}")
