"""Seeded, stratified parts of a list of images."""

import random
from collections import Counter, defaultdict
from typing import Any

from thawtune.trainables.data.listing import Entry


def _shuffled(items: list[Any], seed: int, purpose: str) -> list[Any]:
    # Only `random()` is promised to give the same numbers in every Python release.
    rng = random.Random(f"{seed} {purpose}")
    return sorted(items, key=lambda _: rng.random())


def hold_out(entries: list[Entry], fraction: float, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Training and validation entries. A group stays whole, and each class keeps a training image."""
    groups: dict[str | int, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[entry.group or index].append(index)
    totals = Counter(entry.label for entry in entries)
    wanted = {label: max(1, round(total * fraction)) for label, total in totals.items()}
    taken: Counter[str] = Counter()
    held: set[int] = set()
    order = _shuffled(list(groups.values()), seed, "validation")
    for only_missing_classes in (False, True):
        # The second round serves classes whose groups were all too large for the first.
        for members in sorted(order, key=len) if only_missing_classes else order:
            counts = Counter(entries[index].label for index in members)
            if only_missing_classes:
                helps = any(taken[label] == 0 for label in counts)
            else:  # whether it brings the counts nearer to those wanted, in squared distance
                helps = sum(n * (2 * (taken[label] - wanted[label]) + n) for label, n in counts.items()) < 0
            spares = all(taken[label] + n < totals[label] for label, n in counts.items())
            if helps and spares and members[0] not in held:
                taken.update(counts)
                held.update(members)
    return [e for i, e in enumerate(entries) if i not in held], [entries[i] for i in sorted(held)]


def stratified_part(entries: list[Entry], fraction: float, seed: int) -> list[Entry]:
    room = {label: max(1, round(n * fraction)) for label, n in Counter(e.label for e in entries).items()}
    kept = []
    for index in _shuffled(list(range(len(entries))), seed, "part"):
        room[entries[index].label] -= 1
        if room[entries[index].label] >= 0:
            kept.append(index)
    return [entries[index] for index in sorted(kept)]
