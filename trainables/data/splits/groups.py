"""Ties together the images that must not stand on both sides of a split, from every kind of evidence."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence

import numpy as np

from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.errors import first_few
from thawtune.spaces.plan import digest
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.id_groups import origin_groups
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.splits import file_names
from thawtune.trainables.data.splits.similarity import can_compare, similar_images, thumbnails
from thawtune.trainables.io.node_cache import load_memo, save_memo

ONE_CLASS = ""  # the label of every image, where the labels are no classes
_NEARLY_ALL = 0.9
MAX_COMPARED_FOR_SCORES = 20_000  # images whose pixels `evaluate` compares
_LOOK_ALIKE_METHOD = 1  # to be raised when the links come out otherwise, since the node cache remembers them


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

    def join_look_alikes(self, links: Sequence[Sequence[int]]) -> None:
        """Merge the two groups of each link in turn, unless they would have more images than it allows."""
        sizes = np.bincount(self.numbers).tolist()
        merged_into = list(range(len(sizes)))

        def group_of(image: int) -> int:
            number = int(self.numbers[image])
            while merged_into[number] != number:
                number = merged_into[number]
            return number

        pairs = []
        for first, second, most_images in links:
            one, other = group_of(first), group_of(second)
            if one != other and sizes[one] + sizes[other] <= most_images:
                merged_into[other] = one
                sizes[one] += sizes[other]
                pairs.append([first, second])
        self.join(pairs, None)

    def grouped_entries(self) -> list[Entry]:
        sizes = np.bincount(self.numbers).tolist()
        return [
            entry._replace(group=str(number) if sizes[number] > 1 else "")
            for entry, number in zip(self.entries, self.numbers.tolist(), strict=True)
        ]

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
    return groups.grouped_entries(), found, notes


def _look_alike_links(
    entries: Sequence[Entry], rows: Sequence[int], reader: str, decoding: DecodeSpec
) -> list[Sequence[int]]:
    """Return the links among these rows of `entries`, each within one class."""
    classes = _sets((entries[row].label,) for row in rows)
    classes = [[rows[place] for place in places] for places in classes]
    images = digest([entry.digest for entry in entries], decoding)
    memo = f"look-alikes-{digest(images, classes, _LOOK_ALIKE_METHOD)}"
    if (links := load_memo(memo)) is None:
        from thawtune.trainables.data.splits.look_alikes import look_alike_links

        links = look_alike_links(thumbnails(entries, reader, decoding), classes)
        save_memo(memo, links)
    return list(links)


def with_look_alikes(
    entries: Sequence[Entry], dropped: Container[Entry], reader: str, decoding: DecodeSpec
) -> tuple[list[Entry], list[str]]:
    """Return the entries that are not `dropped`, with look-alikes grouped within each split, and a note.

    Training images are searched only where validation images are still to be held out of them.
    """
    groups = _Groups(entries)
    groups.join(_sets(entry.group for entry in entries), None)
    before = groups.numbers
    splits = {entry.split for entry in entries}
    for split in sorted(splits - {"train"} if "val" in splits else splits):
        rows = [row for row, entry in enumerate(entries) if entry.split == split and entry not in dropped]
        groups.join_look_alikes(_look_alike_links(entries, rows, reader, decoding))
    joined = np.bincount(groups.numbers)[groups.numbers] > np.bincount(before)[before]
    held_apart = [entry for entry in itertools.compress(entries, joined) if entry.split == "train"]
    notes = []
    if held_apart:
        notes.append(
            f"{len(held_apart):,} images, such as {held_apart[0].short_name}, look much like others of their "
            "kind, and stay on one side of the split with those. `data.group_field: none` turns that off."
        )
    pairs = zip(entries, groups.grouped_entries(), strict=True)
    return [grouped for entry, grouped in pairs if entry not in dropped], notes


def groups_for_scores(
    entries: Sequence[Entry], listing: Listing, data: Data, decoding: DecodeSpec
) -> np.ndarray | None:
    """Return a number that relatives share, or None if there are none. No split has to fit these groups."""
    if listing.task != "multiclass":
        entries = [entry._replace(label=ONE_CLASS) for entry in entries]
    groups, _ = _grouped_without_pixels(entries, listing, data)
    if data.finds_groups:
        groups.join(_sets(file_names.recording_keys(entries, cuts=False)[0]), None)
        if 1 < len(entries) <= MAX_COMPARED_FOR_SCORES and can_compare(entries, listing.reader):
            groups.join(similar_images(entries, listing.reader, decoding, most_of_a_class=1), None)
            groups.join_look_alikes(_look_alike_links(entries, range(len(entries)), listing.reader, decoding))
    return groups.numbers if groups.numbers.max() + 1 < len(entries) else None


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
    """Group by id columns. Columns with more values go first, as they leave more room for a split."""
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
