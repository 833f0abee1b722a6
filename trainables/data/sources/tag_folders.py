"""Reads a folder for each tag, where an image with several tags has a copy in each, as CVAT exports them."""

from collections import defaultdict

from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.problems.named_values import values_label

# Folders are tags if this share of the images are in several. Fewer are taken for mistakes, which an audit
# finds.
_MANY = 0.05


def _folders_by_image(listing: Listing) -> dict[tuple[str, str], set[str]]:
    folders = defaultdict(set)
    for entry in listing.entries:
        if entry.digest:  # which those have not that are yet to be sampled
            folders[entry.digest, entry.split].add(entry.label)
    return folders


def copies_notes(listing: Listing) -> list[str]:
    """Return a note if many images lie in several class folders."""
    folders = _folders_by_image(listing)
    shared = sum(len(names) > 1 for names in folders.values())
    if shared < max(2, _MANY * len(folders)):
        return []
    return [
        f"{shared:,} images lie in several class folders. If the folders are tags, set data.task: multilabel."
    ]


def join_copies(listing: Listing) -> None:
    """Keep one copy of each image, with the folders of all as its tags. Without copies, change nothing."""
    folders = _folders_by_image(listing)
    if all(len(names) == 1 for names in folders.values()):
        return
    entries = []
    for entry in listing.entries:
        names = folders.pop((entry.digest, entry.split), None)
        if names is None:
            listing.left_out[entry.shown] = "a copy, whose folder is one more tag of the image"
        else:
            entries.append(entry._replace(label=values_label(dict.fromkeys(names - {""}, 1))))
    listing.entries = entries
