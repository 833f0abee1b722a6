"""Scores a trained model on labelled images, whose classes it matches by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from thawtune.spaces.data_source import DataSource, data_source
from thawtune.spaces.errors import InputError, some, suggest
from thawtune.spaces.section import plain_word
from thawtune.trainables.data.catalog import check_skipped, describe_skipped, draft_catalog
from thawtune.trainables.data.listing import SPLIT_NAMES, Entry, Listing, composed
from thawtune.trainables.data.sources import list_data
from thawtune.trainables.data.split import images_hash
from thawtune.trainables.data.streaming import read_once
from thawtune.trainables.inference.calibration import wanted_precision
from thawtune.trainables.inference.card import ModelCard
from thawtune.trainables.inference.statistics import figures

Score = Callable[[np.ndarray, str], torch.Tensor]  # from pixels and a precision to logits


def _chosen(listing: Listing, source: DataSource, asked: str | None) -> tuple[str, list[Entry], list[str]]:
    """The split's name, its entries, and notes on the choice."""
    split = None if asked is None else (SPLIT_NAMES | {"all": "all"}).get(plain_word(asked), "")
    if split == "":
        raise InputError(f"split: give train, val, test or all; got {asked!r}.")
    parts: dict[str, list[Entry]] = defaultdict(list)
    for entry in listing.entries:
        parts[entry.split].append(entry)
    holds_out = "val" not in parts and split == "val"
    if "train" in parts and split != "all" and (source.is_sweep or holds_out):
        splits = draft_catalog(listing, source.data, source.seed).splits
        parts = {name: part.entries for name, part in splits.items()}
    split = split or next((name for name in ("val", "test") if name in parts), "all")
    if split != "all" and split not in parts:
        raise InputError(f"split: this data has no {split} split. It has: {some(sorted(parts))}.")
    if split == "all":
        return split, listing.entries, []
    others = " and ".join(sorted(parts.keys() - {split}))
    notes = [f"The data also has {others} images; choose with --split."] * bool(others)
    held = f"The data has no val split, so these are what a sweep with seed {source.seed} would hold out."
    return split, parts[split], [held] if holds_out and not source.is_sweep else notes


def _indexes(labels: set[str], classes: list[str]) -> dict[str, int]:
    """Each label's class. Letter case, separators and leading zeros may differ, unless ambiguous."""

    def loose(name: str) -> str:
        return name.lstrip("0") if name.isdecimal() else str(plain_word(composed(name).casefold()))

    exact, near = {name: index for index, name in enumerate(classes)}, defaultdict(list)
    for index, name in enumerate(classes):
        near[loose(name)].append(index)
    found = {label: [exact[label]] if label in exact else near[loose(label)] for label in sorted(labels)}
    if unknown := [label for label, indexes in found.items() if len(indexes) != 1]:
        are_numbers = all(map(str.isdecimal, labels)) and not any(map(str.isdecimal, classes))
        numbers = "If the labels are indexes, list their names in order under data.classes."
        hint = numbers if are_numbers else suggest(unknown[0], classes)
        raise InputError(f"data: the model has no class called {some(map(repr, unknown))}. {hint}")
    return {label: indexes[0] for label, indexes in found.items()}


def _cautions(card: ModelCard, source: DataSource, entries: list[Entry], known: str | None) -> list[str]:
    """`known` is the split of the model's own sweep that these images are, if any."""
    if (seen := card.seen) is None:
        return []
    is_same_data = known is None and seen.path is not None and seen.path == source.data.path
    has_trained = known == "train" or (known == "val" and seen.refitted)
    if has_trained or (is_same_data and any(entry.split == "train" for entry in entries)):
        return ["The model has trained on these images or on many of them, so the figures flatter it."]
    if known != "val":
        return []
    rounding = (
        f"They are scored in {seen.precision}, as in the sweep. In {card.precision}, which `predict` uses, "
        "a borderline image may change sides."
    )
    chosen = "These validation images chose the model, so the figures are a little high."
    return [chosen, rounding] if seen.precision != card.precision else [chosen]


def evaluate(
    card: ModelCard, score: Score, data: Any, split: str | None, precision: Any, overrides: Iterable[str]
) -> dict[str, Any]:
    precision, source = wanted_precision(precision), data_source(data, overrides)
    listing = list_data(source.data.model_copy(update={"image_size": card.image_size}))
    split, entries, on_split = _chosen(listing, source, split)
    if not entries:
        raise InputError(f"data: no image can be read: {describe_skipped(listing.skipped)}.")
    index, seen = _indexes({entry.label for entry in entries}, card.classes), card.seen
    known = {hashed: name for name, hashed in seen.splits.items()}.get(images_hash(entries)) if seen else None
    numerics = seen.precision if seen and known == "val" and not seen.refitted else card.precision
    logits, read = np.empty((len(entries), len(card.classes)), np.float32), np.zeros(len(entries), bool)
    skipped = dict(listing.skipped)
    for places, pixels in read_once(listing.reader, entries, card.view, skipped, "Scoring images"):
        logits[places], read[places] = score(pixels, numerics).numpy(), True
    check_skipped(skipped, len(listing.entries) + len(listing.skipped), source.data.max_skipped)
    if not read.any():
        raise InputError(f"data: no image can be read: {describe_skipped(skipped)}.")
    notes = listing.warnings + _cautions(card, source, entries, known)
    notes += [f"Skipped {len(skipped):,} unreadable: {describe_skipped(skipped)}."] * bool(skipped)
    labels = np.array([index[entry.label] for entry in entries])[read]
    values = figures(labels, logits[read], card.classes, card.temperature, precision)
    return {"split": split} | values | {"skipped": skipped, "notes": notes + on_split}
