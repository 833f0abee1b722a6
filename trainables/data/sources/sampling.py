"""Draws `data.sample` from a listing, by names and labels alone, so that no other file has to be read."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import xxhash

from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.problems.named_values import label_values

# A sample has at least this many images of each class or tag, however small its share.
_LEAST = {"train": 25, "val": 5, "test": 5}
_WORDS = {"train": "training", "val": "validation", "test": "test"}


def _length_of_common_folder(first: str, last: str) -> int:
    same = sum(itertools.takewhile(bool, map(str.__eq__, first, last)))
    return first.rfind("/", 0, same) + 1


def _lots(entries: Sequence[Entry]) -> np.ndarray:
    """Return a random number for each entry. It depends neither on their order nor on where the data lies."""
    names = [entry.name for entry in entries]
    start = _length_of_common_folder(min(names), max(names))
    return np.array([xxhash.xxh3_64_intdigest(name[start:].encode(errors="replace")) for name in names], "u8")


def _rarest_tags(labels: Counter[str]) -> dict[str, str]:
    tags = {label: [tag for tag, value in label_values(label).items() if value] for label in labels}
    counts: Counter[str] = Counter()
    for label, own in tags.items():
        counts.update(dict.fromkeys(own, labels[label]))
    return {label: min(own, key=lambda tag: (counts[tag], tag), default="") for label, own in tags.items()}


def _strata(entries: Sequence[Entry], task: str) -> np.ndarray:
    if task == "regression":
        return np.zeros(len(entries), np.int64)
    labels = Counter(entry.label for entry in entries)
    names = _rarest_tags(labels) if task == "multilabel" else {label: label for label in labels}
    numbers = {name: number for number, name in enumerate(sorted(set(names.values())))}
    by_label = {label: numbers[name] for label, name in names.items()}
    return np.array([by_label[entry.label] for entry in entries])


def in_proportion(strata: np.ndarray, by_stratum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mix an order that goes stratum by stratum, so that its every beginning has them in proportion.

    Return that order, and each item's place within its stratum.
    """
    counts = np.bincount(strata)
    strata = strata[by_stratum]
    places = np.arange(len(strata)) - (np.cumsum(counts) - counts)[strata]
    order = np.argsort(places / counts[strata], kind="stable")
    return by_stratum[order], places[order]


def take_sample(listing: Listing, size: int, was_drawn: Callable[[Entry], bool] | None = None) -> None:
    """Keep about `size` entries of each split, and move the other training entries to the reserve.

    A run folder knows which entries `was_drawn`, even where files have been added since.
    """
    kept: list[Entry] = []
    for split, least in _LEAST.items():
        entries = [entry for entry in listing.entries if entry.split == split]
        if not entries:
            continue
        strata = _strata(entries, listing.task)
        order, places = in_proportion(strata, np.lexsort((_lots(entries), strata)))
        is_drawn = places < least
        is_drawn[:size] = True
        if was_drawn is not None:
            is_drawn = np.array(list(map(was_drawn, entries)))[order]
        kept += [entries[place] for place in np.sort(order[is_drawn]).tolist()]
        if split == "train":
            listing.reserve = [entries[place] for place in order[~is_drawn].tolist()]
        if not is_drawn.all():
            drawn = order[is_drawn]
            counts = np.bincount(strata)
            factors = counts / np.maximum(1, np.bincount(strata[drawn], minlength=len(counts)))
            listing.stands_for[split] = {entries[place].label: factors[strata[place]] for place in drawn}
            listing.warnings.append(
                f"Reading a sample of {is_drawn.sum():,} of the {len(entries):,} {_WORDS[split]} images "
                "(data.sample)."
            )
    listing.entries = kept
    listing.sample = size
