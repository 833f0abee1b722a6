"""Ties together the images that must not stand on both sides of a split, from every kind of evidence."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.errors import first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.id_groups import origin_groups
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.splits import file_names
from thawtune.trainables.data.splits.similarity import can_compare, similar_images

ONE_CLASS = ""  # the label of every image, where the labels are no classes
_NEARLY_ALL = 0.9


class _Groups:
    """A partition of the entries, which only gets coarser."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.numbers = np.arange(len(entries))  # of each entry's group
        self.findings: list[str] = []

    def joined(self, sets: Sequence[Sequence[int]]) -> np.ndarray:
        """Return what `numbers` would be if each of these sets of entries were within one group."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        links = self.numbers[np.array([(own[0], other) for own in sets for other in own[1:]])]
        graph = coo_array((np.ones(len(links)), tuple(links.T)), (len(self.numbers),) * 2)
        return np.asarray(connected_components(graph, directed=False)[1][self.numbers])

    def join(self, sets: Sequence[Sequence[int]], what: str | None) -> None:
        """Merge each set into one group.

        If that changes anything, add a finding that calls the images `what`.
        """
        new = [own for own in sets if len(set(self.numbers[list(own)].tolist())) > 1]
        if not new:
            return
        self.numbers = self.joined(new)
        if what is not None:
            example = " and ".join(self.entries[index].short_name for index in new[0][:2])
            groups = "1 group" if len(new) == 1 else f"{len(new):,} groups"
            self.findings.append(f"{sum(map(len, new)):,} {what} ({groups}, such as {example})")

    def can_split(self, numbers: np.ndarray) -> bool:
        """Return whether, with these groups, at least half of the classes still have images to hold out."""
        labels = [entry.label for entry in self.entries]
        class_sizes = Counter(labels)
        parts = Counter(zip(labels, numbers.tolist(), strict=True))
        whole = sum(1 < size > _NEARLY_ALL * class_sizes[label] for (label, _), size in parts.items())
        return 2 * whole <= len(class_sizes)


def _sets(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """Return the indexes of the keys that repeat. An empty key stands for none."""
    found = defaultdict(list)
    for index, key in enumerate(keys):
        if key:
            found[key].append(index)
    return [indexes for indexes in found.values() if len(indexes) > 1]


def _grouped_without_pixels(
    entries: Sequence[Entry], listing: Listing, data: Data
) -> tuple[_Groups, list[str]]:
    groups = _Groups(entries)
    groups.join(_sets(entry.group for entry in entries), None)
    groups.join(_sets(entry.digest for entry in entries), "identical files")
    if not data.finds_groups:
        return groups, []
    return groups, _join_by_names(groups) + _join_by_ids(groups, listing)


def group_numbers_without_pixels(entries: Sequence[Entry], listing: Listing, data: Data) -> np.ndarray:
    """Return a number for each entry, which identical files and relatives by group, name or id share."""
    if listing.task != "multiclass":
        entries = [entry._replace(label=ONE_CLASS) for entry in entries]
    return _grouped_without_pixels(entries, listing, data)[0].numbers


def with_groups(
    entries: Sequence[Entry], strata: Sequence[int], listing: Listing, data: Data, decoding: DecodeSpec
) -> tuple[list[Entry], list[str], list[str]]:
    """Return the entries with a `group` where they have relatives, a note on those, and notes on limits."""
    groups, notes = _grouped_without_pixels(entries, listing, data)
    if data.finds_groups:
        if can_compare(entries, listing.reader):
            by_stratum = [e._replace(label=str(stratum)) for e, stratum in zip(entries, strata, strict=True)]
            groups.join(similar_images(by_stratum, listing.reader, decoding), "near-identical pictures")
        else:
            notes.append(
                "The shards are too large to search for copies before the split. See data.group_field."
            )
    found = []
    if groups.findings:
        switch = " `data.group_field: none` turns that off." if data.finds_groups else ""
        found.append(f"Grouped, to stay on one side of the split: {'; '.join(groups.findings)}.{switch}")
    sizes = np.bincount(groups.numbers).tolist()
    grouped = [
        entry._replace(group=str(number)) if sizes[number] > 1 else entry._replace(group="")
        for entry, number in zip(entries, groups.numbers.tolist(), strict=True)
    ]
    return grouped, found, notes


def _join_by_names(groups: _Groups) -> list[str]:
    entries = groups.entries
    if not any(entry.group for entry in entries) and (found := origin_groups(entries, None)):
        origin, keys = found
        groups.join(_sets(keys), f"images whose paths name the same {origin}")
    groups.join(_sets(file_names.photo_keys(entries)), "images that are named as copies of a photo")
    frames, cut_classes = file_names.recording_keys(entries)
    groups.join(_sets(frames), "images that are named as frames of a recording")
    if not cut_classes:
        return []
    what = "The data" if ONE_CLASS in cut_classes else f"Each of the classes {first_few(sorted(cut_classes))}"
    return [
        f"{what} is a single recording, so it is split by time. Its score says nothing about other "
        "recordings."
    ]


def _join_by_ids(groups: _Groups, listing: Listing) -> list[str]:
    """Group by id columns. Those with the most values go first, as they leave the most room for a split."""
    notes = []
    class_count = len({entry.label for entry in groups.entries})
    counts = {column: len(set(values.values())) for column, values in listing.ids.items()}
    for column in sorted(counts, key=counts.__getitem__, reverse=True):
        sets = _sets(listing.ids[column].get(entry.name) for entry in groups.entries)
        if not sets:
            continue
        if groups.can_split(groups.joined(sets)):
            groups.join(sets, f"images with the same '{column}'")
        elif counts[column] not in (1, class_count):  # such a column is a constant, or the label again
            notes.append(
                f"Images with the same '{column}' are on both sides of the split, since grouping by it would "
                f"leave most classes nothing to validate on. The score says nothing about a new '{column}'."
            )
    return notes
