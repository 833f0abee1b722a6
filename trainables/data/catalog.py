"""The data of a sweep, checked and split: the same for every kind of source."""

import functools
import math
import os
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from thawtune.spaces.errors import InputError, some, suggest
from thawtune.spaces.framing import Levels
from thawtune.spaces.plan import digest
from thawtune.spaces.sweep import Data
from thawtune.trainables.cache.node_cache import fits_cache
from thawtune.trainables.data.beton import BetonReader
from thawtune.trainables.data.decoded import DecodedReader, decoded_table, undecodable
from thawtune.trainables.data.levels import measure_levels
from thawtune.trainables.data.listing import Entry, Listing, composed
from thawtune.trainables.data.pictures import View
from thawtune.trainables.data.shards import ShardReader
from thawtune.trainables.data.split import Reader, Split
from thawtune.trainables.data.splitting import hold_out, stratified_part
from thawtune.trainables.models.info import ModelInfo

MAX_CLASSES = 50_000
_TOO_FEW = "data.path: too few images to hold any out. A class needs two images or groups."
_DARK = 32  # of 255
_READERS = {"decoded": DecodedReader, "shards": ShardReader, "beton": BetonReader}


@dataclass(frozen=True)
class Catalog:
    reader: str
    classes: list[str]
    splits: dict[str, Split]  # train, val and perhaps test
    skipped: dict[str, str]
    warnings: list[str]
    levels: Levels | None = None

    @functools.cached_property
    def key(self) -> str:
        """Changes with any pixel, label or setting that reaches training or validation."""
        return digest(self.reader, self.classes, self.splits["train"].key, self.splits["val"].key)

    @property
    def fingerprint(self) -> str:
        return digest(self.key, self.splits["test"].key if "test" in self.splits else None)

    def counts(self, split: str) -> np.ndarray:
        return np.bincount(self.splits[split].labels, minlength=len(self.classes))

    def decodes_once(self, image_size: int) -> bool:
        """As against in every epoch."""
        pixels = 3 * len(self.splits["train"]) * image_size**2
        return self.reader == "decoded" or (self.reader == "shards" and fits_cache(pixels))

    def open(self, split: str, threads: int, view: View | None = None, limit: int | None = None) -> Reader:
        """`view` and `limit` are those of a trial that has its own."""
        whole = self.splits[split]
        view = (view or whole.view)._replace(levels=self.levels)
        return _READERS[self.reader](replace(whole, view=view).part(limit), threads)


def build_catalog(listing: Listing, data: Data, seed: int, first: ModelInfo | None = None) -> Catalog:
    return checked_catalog(draft_catalog(listing, data, seed), listing, data, first)


def draft_catalog(listing: Listing, data: Data, seed: int) -> Catalog:
    """It still holds the images that do not decode."""
    warnings = list(listing.warnings)
    check_skipped(listing.skipped, len(listing.entries) + len(listing.skipped), data.max_skipped)
    classes = _classes(listing, data)
    index = {name: position for position, name in enumerate(classes)}
    parts: dict[str, list[Entry]] = {"train": [], "val": [], "test": []}
    for entry in sorted(listing.entries, key=lambda e: (index[e.label], e.member, composed(e.location))):
        parts[entry.split].append(entry)
    warnings += _check_groups(parts, listing.has_guessed_groups)
    most = data.val_limit or math.inf
    if not parts["val"]:
        fraction = min(data.val_fraction, most / len(parts["train"]))
        parts["train"], parts["val"] = hold_out(parts["train"], fraction, seed)
    elif len(parts["val"]) > most:
        warnings.append(f"Validating on about {most:,} of {len(parts['val']):,} images (data.val_limit).")
        parts["val"] = stratified_part(parts["val"], most / len(parts["val"]), seed)
    if not parts["val"]:
        raise InputError(_TOO_FEW)
    levels = None if listing.is_literal else listing.levels or measure_levels(parts["train"], listing.reader)
    if data.train_fraction < 1:
        parts["train"] = stratified_part(parts["train"], data.train_fraction, seed)

    splits = {}
    for name, entries in parts.items():
        view = View.for_training(data.image_size, data.shape, data.augment if name == "train" else "none")
        if entries:
            labels = np.array([index[entry.label] for entry in entries])
            splits[name] = Split(entries, np.arange(len(entries)), labels, view._replace(levels=levels))
    return Catalog(listing.reader, classes, splits, dict(listing.skipped), warnings, levels)


def checked_catalog(draft: Catalog, listing: Listing, data: Data, first: ModelInfo | None) -> Catalog:
    """Decodes every image, in the form that the trials of the `first` model will then find in the cache."""
    skipped, splits, warnings = dict(draft.skipped), dict(draft.splits), list(draft.warnings)
    for name, split in draft.splits.items() if draft.reader == "decoded" else ():
        view, augment = split.view, data.augment if name == "train" else "none"
        if first is not None:
            view = View.for_training(data.image_size, first.fit(data.fit), augment, first.framing)
        view = view._replace(levels=draft.levels)
        table = decoded_table(split.entries, view, min(16, os.cpu_count() or 1))
        bad = undecodable(split.entries, view, table)
        skipped |= {split.entries[position].name: reason for position, reason in bad.items()}
        usable = np.setdiff1d(split.usable, list(bad)).astype(int)
        splits[name] = replace(split, usable=usable, labels=split.labels[usable])
        if name == "train" and table["pixels"][:: -(-len(table) // 64)].max() < _DARK:
            warnings.append("The images are almost black. If they have 16-bit colour, save them with 8 bits.")
    check_skipped(skipped, len(listing.entries) + len(listing.skipped), data.max_skipped)
    splits = {name: split for name, split in splits.items() if len(split)}
    if not {"train", "val"} <= splits.keys():
        raise InputError(_TOO_FEW)
    catalog = replace(draft, splits=splits, skipped=skipped)
    return replace(catalog, warnings=warnings + _concerns(catalog))


def check_skipped(skipped: dict[str, str], total: int, most: float) -> None:
    if len(skipped) > most * total:
        raise InputError(
            f"data: {len(skipped):,} of {total:,} images cannot be read, and data.max_skipped allows "
            f"{most:.0%}. Mend or remove them, or raise it: {describe_skipped(skipped)}."
        )


def describe_skipped(skipped: dict[str, str]) -> str:
    return some((f"{name} ({reason})" for name, reason in skipped.items()), 10)


def _classes(listing: Listing, data: Data) -> list[str]:
    trained = {entry.label for entry in listing.entries if entry.split == "train"}
    for entry in listing.entries:
        if entry.label not in trained:
            raise InputError(
                f"data: the class '{entry.label}' is in the {entry.split} split but not in the training "
                f"split. {suggest(entry.label, sorted(trained))}"
            )
    if len(trained) < 2:
        raise InputError(
            f"data.path: found one class only ({some(trained)}), and a classifier needs two. "
            "Give the folder that directly holds the class folders."
        )
    if len(trained) > MAX_CLASSES:
        raise InputError(f"data: {len(trained):,} classes; {MAX_CLASSES:,} are allowed. Check the labels.")
    if listing.classes is None:
        return sorted(sorted(trained), key=int if all(name.isdecimal() for name in trained) else str)
    if unknown := sorted(trained - set(listing.classes)):
        raise InputError(f"data.classes: it lacks {some(unknown)}.")
    if len(set(listing.classes)) < len(listing.classes):
        raise InputError(f"data.classes: '{Counter(listing.classes).most_common(1)[0][0]}' stands twice.")
    return listing.classes


def _check_groups(parts: dict[str, list[Entry]], are_guessed: bool) -> list[str]:
    homes: dict[str, str] = {}
    for split, entries in parts.items():
        for entry in entries:
            if entry.group and homes.setdefault(entry.group, split) != split:
                problem = (
                    f"the group '{entry.group}' is in both the {homes[entry.group]} and the {split} split"
                )
                if are_guessed:
                    return [f"The score may flatter, as {problem}."]
                raise InputError(f"data: {problem}. Move it to one, or remove the split column.")
    return []


def _concerns(catalog: Catalog) -> list[str]:
    concerns = []
    if catalog.levels is not None:
        black, white = catalog.levels
        concerns.append(
            f"In images of more than 8 bits, {black:g} is taken for black and {white:g} for white."
        )
    if catalog.skipped:
        concerns.append(f"Skipping {len(catalog.skipped):,} unreadable: {describe_skipped(catalog.skipped)}.")
    for split, effect in (("train", "cannot be learnt"), ("val", "are not scored")):
        if missing := [catalog.classes[i] for i in np.flatnonzero(catalog.counts(split) == 0)]:
            concerns.append(f"These classes have no {split} images, so they {effect}: {some(missing)}.")
    if catalog.reader == "decoded":  # the other readers' digests do not cover the pixels
        trained = {entry.digest: entry.name for entry in catalog.splits["train"].entries}
        for split in [split for split in catalog.splits if split != "train"]:
            held = catalog.splits[split].entries
            if twins := [f"{e.name} = {trained[e.digest]}" for e in held if e.digest in trained]:
                pairs = some(twins, 3)
                concerns.append(f"Images that are identical in train and {split} flatter the score: {pairs}.")
    return concerns
