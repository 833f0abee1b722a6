"""Parts the relatives that a given split has put on both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from thawtune.spaces.errors import first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.trainables.data.sources.listing import Entry

_PRIORITY = ("test", "val", "train")  # a refit trains on `val`, so that must be apart from `test` too
_WORDS = {"train": "training", "val": "validation", "test": "test"}


class Leaks(NamedTuple):
    """The images that have to go, so that no group spans two splits."""

    unused: list[Entry]  # their relatives are scored
    unscored: list[Entry]  # their relatives are trained on

    def describe(self) -> list[str]:
        notes = []
        for entries, verb, why in (
            (self.unused, "Leaving out", "that are scored"),
            (self.unscored, "Not scoring", "that the model learns from"),
        ):
            if entries:
                counts = Counter(entry.split for entry in entries)
                counted = " and ".join(f"{count:,} {_WORDS[split]}" for split, count in counts.items())
                what = (
                    "image, a copy or relative"
                    if len(entries) == 1
                    else "images, which are copies or relatives"
                )
                notes.append(
                    f"The given split leaks. {verb} {counted} {what} of "
                    f"images {why}: {first_few((entry.short_name for entry in entries), 3)}. "
                    "`data.keep_split: true` keeps the split as it is."
                )
        return notes


def find_leaks(entries: Sequence[Entry]) -> Leaks:
    """Find groups in several splits. Each stays where it is scored, if its classes keep half their images."""
    members = defaultdict(list)
    for entry in entries:
        if entry.group:
            members[entry.group].append(entry)
    leaking = [group for group in members.values() if len({entry.split for entry in group}) > 1]
    sizes = Counter((entry.split, entry.label) for entry in entries)
    spare = {part: size // 2 for part, size in sizes.items()}
    leaks = Leaks([], [])
    for group in sorted(leaking, key=len):
        splits = [split for split in _PRIORITY if any(entry.split == split for entry in group)]
        for place in range(len(splits)):  # the split that keeps the group
            unused = [entry for entry in group if entry.split in splits[place + 1 :]]
            losses = Counter((entry.split, entry.label) for entry in unused)
            if all(loss <= spare[part] for part, loss in losses.items()):
                for part, loss in losses.items():
                    spare[part] -= loss
                leaks.unused.extend(unused)
                leaks.unscored.extend(entry for entry in group if entry.split in splits[:place])
                break
    return leaks


def without_kept_copies(leaks: Leaks, entries: Sequence[Entry], kept: Set[str]) -> tuple[Leaks, list[str]]:
    """Spare each image that a review has kept together with a copy in another split. Return a note too."""
    if not kept:
        return leaks, []
    kept_entries = {entry for entry in entries if entry.group and normalize_unicode(entry.shown) in kept}
    splits = defaultdict(set)
    for entry in kept_entries:
        splits[entry.group].add(entry.split)
    spared = {entry for entry in kept_entries if len(splits[entry.group]) > 1}
    remaining = Leaks(*([entry for entry in part if entry not in spared] for part in leaks))
    if remaining == leaks:
        return leaks, []
    return remaining, [
        f"{len(spared):,} images stay although they look like copies in different splits, as data.review "
        "keeps them all. If they are copies, the scores are too high."
    ]
