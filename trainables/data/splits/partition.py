"""Makes the training, validation and test splits: seeded, stratified, and with relatives on one side."""

import itertools
import math
import random
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from thawtune.spaces.data_version import DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.seen_images import SeenImages
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.splits.groups import ONE_CLASS, with_groups, with_look_alikes
from thawtune.trainables.data.splits.leaks import Leaks, find_leaks, without_kept_copies
from thawtune.trainables.data.splits.similarity import can_compare
from thawtune.trainables.problems.independence import ENOUGH_GROUPS
from thawtune.trainables.problems.problem import Problem

TOO_FEW = "data.path: too few images to hold any out. A class needs two images or groups."
# At most this share of the images that are new to an earlier model are held out.
_MAX_UNSEEN_SHARE = 0.4


class Partition(NamedTuple):
    train: list[Entry]
    val: list[Entry]
    test: list[Entry]
    unscored: list[Entry]  # given for scoring, but related to images that the model learns from
    unused: list[Entry]  # given for learning, but related to images that are scored
    notes: list[str]


def make_splits(
    entries: list[Entry],
    listing: Listing,
    data: Data,
    seed: int,
    decoding: DecodeSpec,
    problem: Problem,
    seen: SeenImages | None = None,
) -> Partition:
    """Divide the entries into the three splits. Each keeps the order of `entries`.

    No image is scored that an earlier model has learnt from, going by what it has `seen`.
    """
    leaks = Leaks([], [])
    notes: list[str] = []
    if listing.rules >= DataVersion.V3 and not listing.has_checked_splits:
        entries, leaks, notes = _without_leaks(entries, listing, data, decoding, problem)
    train, val, test = ([e for e in entries if e.split == split] for split in ("train", "val", "test"))
    most = data.val_limit or math.inf
    if seen is not None:
        learnt = set(itertools.compress(entries, seen.has_learnt(entries)))
        notes += _on_learnt(learnt, val, test)
        leaks = leaks._replace(unscored=leaks.unscored + [entry for entry in test if entry in learnt])
        test = [entry for entry in test if entry not in learnt]
        train, val = _with_unseen_validation(
            [e for e in entries if e.split != "test"], learnt, problem, data, seed
        )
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
    return Partition(train, val, test, leaks.unscored, leaks.unused, notes)


def _on_learnt(learnt: set[Entry], val: list[Entry], test: list[Entry]) -> list[str]:
    notes = []
    if moved := len(learnt.intersection(val)):
        notes.append(
            f"The earlier model has learnt from {moved:,} validation images, so they are trained on."
        )
    if dropped := len(learnt.intersection(test)):
        notes.append(f"The earlier model has learnt from {dropped:,} test images, so they are left out.")
    return notes


def _with_unseen_validation(
    entries: list[Entry], learnt: set[Entry], problem: Problem, data: Data, seed: int
) -> tuple[list[Entry], list[Entry]]:
    """Return training and validation entries. If too few validation images are unseen, hold out more."""
    unseen = [entry for entry in entries if entry not in learnt]
    val = [entry for entry in unseen if entry.split == "val"]
    spare = [entry for entry in unseen if entry.split != "val"]
    is_as_given = bool(val) and not any(entry.split == "val" for entry in learnt)
    wanted = min(
        data.val_fraction * len(entries), _MAX_UNSEEN_SHARE * len(unseen), data.val_limit or math.inf
    )
    if spare and not is_as_given:
        has_all_strata = set(_strata(spare, problem)) <= set(_strata(val, problem) if val else ())
        if len(val) < wanted / 2 or not has_all_strata:
            val += hold_out(spare, problem, max(0, wanted - len(val)) / len(spare), seed)[1]
    if not val:
        raise InputError(
            f"start_from: the earlier model has learnt from {'all' if not unseen else 'nearly all'} of these "
            "images, so none is left to validate a new one on. Add new images, or leave out --from."
        )
    held = set(val)
    return [entry for entry in entries if entry not in held], [entry for entry in entries if entry in held]


def _without_leaks(
    entries: list[Entry], listing: Listing, data: Data, decoding: DecodeSpec, problem: Problem
) -> tuple[list[Entry], Leaks, list[str]]:
    """Group related images, and drop those that have a relative in another split.

    Return the entries that remain, the ones that were dropped, and notes for the user.
    """
    strata = _strata(entries, problem)
    if problem.task == "multiclass":
        return _without_leaks_of_classes(entries, strata, listing, data, decoding)
    # The rules for groups keep images of each class to validate on. Here all images count as one class.
    labels = {(entry.name, entry.split): entry.label for entry in entries}

    def labelled(some: list[Entry]) -> list[Entry]:
        return [entry._replace(label=labels[entry.name, entry.split]) for entry in some]

    alike = [entry._replace(label=ONE_CLASS) for entry in entries]
    kept, leaks, notes = _without_leaks_of_classes(alike, strata, listing, data, decoding)
    return labelled(kept), Leaks(labelled(leaks.unused), labelled(leaks.unscored)), notes


def _without_leaks_of_classes(
    entries: list[Entry], strata: list[int], listing: Listing, data: Data, decoding: DecodeSpec
) -> tuple[list[Entry], Leaks, list[str]]:
    if not listing.has_guessed_groups and not data.keep_split:
        _check_named_groups(entries)
    entries, group_notes, notes = with_groups(entries, strata, listing, data, decoding)
    leaks, on_review = without_kept_copies(find_leaks(entries), entries, listing.kept_copies)
    notes += on_review
    leaking = len(leaks.unused) + len(leaks.unscored)
    holds_out = all(entry.split != "val" for entry in entries)
    if holds_out or (leaking and not data.keep_split):  # else the groups change nothing
        notes = group_notes + notes
    if leaking and data.keep_split:
        notes.append(
            f"The split is kept as given, though {leaking:,} images have a relative in another split. "
            "So the scores are too high."
        )
        leaks = Leaks([], [])
    notes += leaks.describe()
    dropped = {*leaks.unused, *leaks.unscored}
    if listing.rules >= DataVersion.V4 and data.finds_groups and can_compare(entries, listing.reader):
        entries, on_look_alikes = with_look_alikes(entries, dropped, listing.reader, decoding)
        return entries, leaks, notes + on_look_alikes
    return [entry for entry in entries if entry not in dropped], leaks, notes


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
    """Return training and validation entries. A group stays whole, and each stratum or tag keeps an image."""
    keys = problem.split_keys(problem.encode([entry.label for entry in entries]))
    groups: dict[str | int, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[entry.group or index].append(index)
    totals = Counter(key for own in keys for key in own)
    wanted = {key: max(1, round(total * fraction)) for key, total in totals.items()}
    taken: Counter[int] = Counter()
    held: set[int] = set()
    order = _shuffled(list(groups.values()), seed, "validation")
    for only_missing in (False, True):
        # The second round serves tags that the first has missed, and strata whose groups were too large.
        for members in sorted(order, key=len) if only_missing else order:
            counts = Counter(key for index in members for key in keys[index])
            if only_missing:
                helps = any(taken[key] == 0 for key in counts)
            else:  # whether it brings the strata's counts nearer to those wanted, in squared distance
                strata = Counter(keys[index][0] for index in members)
                helps = sum(n * (2 * (taken[key] - wanted[key]) + n) for key, n in strata.items()) < 0
            spares = all(taken[key] + n < totals[key] for key, n in counts.items())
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
