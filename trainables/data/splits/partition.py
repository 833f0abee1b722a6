"""Makes the training, validation and test splits: seeded, stratified, and with relatives on one side."""

import math
import random
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from thawtune.spaces.data_version import DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.splits.groups import with_groups
from thawtune.trainables.data.splits.leaks import find_leaks
from thawtune.trainables.problems.problem import Problem

TOO_FEW = "data.path: too few images to hold any out. A class needs two images or groups."
ENOUGH_GROUPS = 10  # to validate on


class Partition(NamedTuple):
    train: list[Entry]
    val: list[Entry]
    test: list[Entry]
    unscored: list[Entry]  # given for scoring, but related to images that the model learns from
    notes: list[str]


def make_splits(
    entries: list[Entry], listing: Listing, data: Data, seed: int, decoding: DecodeSpec, problem: Problem
) -> Partition:
    """Divide the entries into the three splits. Each keeps the order of `entries`."""
    unscored: list[Entry] = []
    notes: list[str] = []
    if listing.rules >= DataVersion.V3 and not listing.has_checked_splits:
        entries, unscored, notes = _without_leaks(entries, listing, data, decoding)
    train, val, test = ([e for e in entries if e.split == split] for split in ("train", "val", "test"))
    most = data.val_limit or math.inf
    if not val:
        train, val = hold_out(train, problem, min(data.val_fraction, most / len(train)), seed)
    elif len(val) > most:
        notes.append(f"Validating on about {most:,} of {len(val):,} images (data.val_limit).")
        val = stratified_part(val, problem, most / len(val), seed)
    if not val:
        raise InputError(" ".join([TOO_FEW, *notes]))
    if listing.rules >= DataVersion.V3:
        notes += _on_few_groups(val)
    if data.train_fraction < 1:
        train = stratified_part(train, problem, data.train_fraction, seed)
    return Partition(train, val, test, unscored, notes)


def _without_leaks(
    entries: list[Entry], listing: Listing, data: Data, decoding: DecodeSpec
) -> tuple[list[Entry], list[Entry], list[str]]:
    """Group related images, and drop those that have a relative in another split.

    Return the entries that remain, the ones dropped from scoring, and notes for the user.
    """
    if not listing.has_guessed_groups and not data.keep_split:
        _check_named_groups(entries)
    entries, group_notes, notes = with_groups(entries, listing, data, decoding)
    leaks = find_leaks(entries)
    leaking = len(leaks.unused) + len(leaks.unscored)
    holds_out = all(entry.split != "val" for entry in entries)
    if holds_out or (leaking and not data.keep_split):  # else the groups change nothing
        notes = group_notes + notes
    if not leaking:
        return entries, [], notes
    if data.keep_split:
        notes.append(
            f"The split is kept as given, though {leaking:,} images have a relative in another split. "
            "So the scores are too high."
        )
        return entries, [], notes
    dropped = {*leaks.unused, *leaks.unscored}
    return [entry for entry in entries if entry not in dropped], leaks.unscored, notes + leaks.describe()


def _on_few_groups(val: list[Entry]) -> list[str]:
    count = len({entry.group or index for index, entry in enumerate(val)})
    if count >= ENOUGH_GROUPS or 2 * count > len(val):
        return []
    return [
        f"The {len(val):,} validation images come from only {count} {'group' if count == 1 else 'groups'}, "
        "so their score may be luck. More groups would help; more images of these would not."
    ]


def _check_named_groups(entries: list[Entry]) -> None:
    """Refuse a named group that is in two given splits. Only the user can say which of the two is right."""
    homes: dict[str, str] = {}
    for entry in entries:
        if entry.group and homes.setdefault(entry.group, entry.split) != entry.split:
            raise InputError(
                f"data: the group '{entry.group}' is in both the {homes[entry.group]} and the {entry.split} "
                "split. Move it to one, remove the split column, or set data.keep_split: true."
            )


def _shuffled(items: list[Any], seed: int, purpose: str) -> list[Any]:
    # Only `random()` is promised to give the same numbers in every Python release.
    rng = random.Random(f"{seed} {purpose}")
    return sorted(items, key=lambda _: rng.random())


def _strata(entries: list[Entry], problem: Problem) -> list[int]:
    return list(problem.strata(problem.encode([entry.label for entry in entries])).tolist())


def hold_out(
    entries: list[Entry], problem: Problem, fraction: float, seed: int
) -> tuple[list[Entry], list[Entry]]:
    """Return training and validation entries. A group stays whole, and each stratum keeps an image."""
    strata = _strata(entries, problem)
    groups: dict[str | int, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[entry.group or index].append(index)
    totals = Counter(strata)
    wanted = {stratum: max(1, round(total * fraction)) for stratum, total in totals.items()}
    taken: Counter[int] = Counter()
    held: set[int] = set()
    order = _shuffled(list(groups.values()), seed, "validation")
    for only_missing in (False, True):
        # The second round serves strata whose groups were all too large for the first.
        for members in sorted(order, key=len) if only_missing else order:
            counts = Counter(strata[index] for index in members)
            if only_missing:
                helps = any(taken[stratum] == 0 for stratum in counts)
            else:  # whether it brings the counts nearer to those wanted, in squared distance
                helps = (
                    sum(n * (2 * (taken[stratum] - wanted[stratum]) + n) for stratum, n in counts.items()) < 0
                )
            spares = all(taken[stratum] + n < totals[stratum] for stratum, n in counts.items())
            if helps and spares and members[0] not in held:
                taken.update(counts)
                held.update(members)
    return [e for i, e in enumerate(entries) if i not in held], [entries[i] for i in sorted(held)]


def stratified_part(entries: list[Entry], problem: Problem, fraction: float, seed: int) -> list[Entry]:
    strata = _strata(entries, problem)
    room = {stratum: max(1, round(n * fraction)) for stratum, n in Counter(strata).items()}
    kept = []
    for index in _shuffled(list(range(len(entries))), seed, "part"):
        room[strata[index]] -= 1
        if room[strata[index]] >= 0:
            kept.append(index)
    return [entries[index] for index in sorted(kept)]
