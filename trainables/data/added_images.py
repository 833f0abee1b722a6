"""Adds training images from a sample's reserve, unless they are related to an image that is scored."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thawtune.spaces.sweep import Data
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.fingerprints import fingerprints_of
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.data.sources.file_hashes import hash_files
from thawtune.trainables.data.sources.lister import source_name
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.splits.groups import group_numbers_without_pixels
from thawtune.trainables.data.splits.similarity import can_compare, look_like_scored, thumbnails

# This many times the wanted images are checked, because some will be left out.
_SPARE = 1.02


def hashed(entries: list[Entry], listing: Listing, data: Data) -> Listing:
    """Return some of the listing's reserve, with digests and without the files that are not images."""
    part = Listing(listing.reader, entries)
    hash_files(part, source_name(data), listing.rules)
    return part


def with_added(catalog: Catalog, entries: Sequence[Entry]) -> Catalog:
    """Return the catalog with these entries after those that it has added before."""
    if not entries:
        return catalog
    labels = catalog.problem.encode([entry.label for entry in entries])
    strata = catalog.problem.strata(labels)
    split = Split(entries, np.arange(len(entries)), labels, strata, catalog.splits["train"].view)
    return replace(catalog, added=split if catalog.added is None else catalog.added.followed_by(split))


def _scored_entries(catalog: Catalog, data: Data) -> list[Entry]:
    """Return the images that may have no relative in training. Under `keep_split`, only held-out ones."""
    splits = [catalog.splits[name] for name in ("val", "test") if name in catalog.splits]
    entries = [entry for split in splits for entry in split.entries]
    return [entry for entry in entries if entry.split == "train" or not data.keep_split]


def _unrelated_by_name(
    new: list[Entry], scored: list[Entry], trained: list[Entry], listing: Listing, data: Data
) -> list[Entry]:
    """Return the new entries that share no group with a scored one, with their groups among the trained."""
    # A split has numbered its groups, and new entries have them as the source names them.
    named = {entry.name: entry.group for entry in (*listing.entries, *listing.reserve) if entry.group}
    known = [entry._replace(group=named.get(entry.name, "")) for entry in (*scored, *trained)]
    numbers = group_numbers_without_pixels([*known, *new], listing, data).tolist()
    of_scored = set(numbers[: len(scored)])
    of_trained = zip(numbers[len(scored) : len(known)], trained, strict=True)
    groups = {number: entry.group for number, entry in of_trained if entry.group}
    sizes = Counter(numbers[len(known) :])
    unrelated = []
    for entry, number in zip(new, numbers[len(known) :], strict=True):
        own_group = f"{len(trained)}+{number}" if sizes[number] > 1 else ""
        if number not in of_scored:
            unrelated.append(entry._replace(group=groups.get(number, own_group)))
    return unrelated


def with_more_images(
    catalog: Catalog, listing: Listing, data: Data, count: int
) -> tuple[Catalog, dict[str, int]]:
    """Check enough of the reserve for about `count` training images in all, and add those that pass.

    Return the fingerprints of the checked images too, by their digests.
    """
    scored = _scored_entries(catalog, data)
    sampled = list(catalog.splits["train"].entries)
    added = [] if catalog.added is None else list(catalog.added.entries)
    scored_names = {entry.name for entry in scored}
    scored_groups = {entry.group for entry in listing.entries if entry.name in scored_names} - {""}
    taken = {entry.name for entry in added}
    waiting = (e for e in listing.reserve if e.group not in scored_groups and e.name not in taken)
    if listing.task == "multiclass":  # a class is lost if none of its sample could be read
        classes = set(catalog.classes)
        waiting = (entry for entry in waiting if entry.label in classes)
    wanted = math.ceil(_SPARE * (count - catalog.checked_images))
    checked = hashed(list(itertools.islice(waiting, wanted)), listing, data)
    new = _unrelated_by_name(checked.entries, scored, sampled + added, listing, data)
    fingerprints = {}
    if new and scored and data.finds_groups and can_compare([*new, *scored, *sampled], listing.reader):
        is_alike = look_like_scored(new, scored, sampled, listing.reader, catalog.decoding)
        fingerprints = fingerprints_of(new, thumbnails(new, listing.reader, catalog.decoding))
        new = list(itertools.compress(new, ~is_alike))
    return with_added(replace(catalog, skipped=catalog.skipped | checked.skipped), new), fingerprints
