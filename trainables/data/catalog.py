"""The data of a sweep, checked and split: the same for every kind of source."""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from thawtune.spaces.augmentation import Augment, Augmentation
from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.plan import digest
from thawtune.spaces.resize import ResizeMode
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.fingerprints import fingerprints_of
from thawtune.trainables.data.loaders.beton import BetonReader
from thawtune.trainables.data.loaders.bit_depth import measure_decoding
from thawtune.trainables.data.loaders.decoded import DecodedReader, can_cache, decoded_table, undecodable
from thawtune.trainables.data.loaders.image_shapes import suited_fit, usual_side
from thawtune.trainables.data.loaders.shards import ShardReader
from thawtune.trainables.data.loaders.split import Reader, Split
from thawtune.trainables.data.problem_choice import problem_of
from thawtune.trainables.data.seen_images import SeenImages
from thawtune.trainables.data.sources.listing import Entry, Listing, reading_threads
from thawtune.trainables.data.splits.partition import TOO_FEW, Partition, make_splits
from thawtune.trainables.data.splits.similarity import can_compare, thumbnails
from thawtune.trainables.data.splits.weights import weights_of
from thawtune.trainables.io.node_cache import fits_cache
from thawtune.trainables.problems.problem import Problem

# The images count as almost black if no pixel is this bright, on a scale to 255.
_DARK = 32
# Images are decoded at this size if the only aim is to check that they are readable.
CHECKED_SIDE = 16


@dataclass(frozen=True)
class Catalog:
    reader: str
    problem: Problem
    splits: dict[str, Split]  # train, val and perhaps test
    skipped: dict[str, str]
    warnings: list[str]
    decoding: DecodeSpec
    fit: ResizeMode  # `data.fit`, or what `auto` has chosen
    unscored: list[Entry] = field(default_factory=list)  # for being related to images that are trained on
    unused: list[Entry] = field(default_factory=list)  # for being related to images that are scored
    split_notes: list[str] = field(default_factory=list)  # those of the warnings that qualify a score
    # Where the splits are made from a sample: further training images that have been checked, and the number
    # of all that could be.
    added: Split | None = None
    in_reserve: int = 0
    usual_side: float = math.inf  # of the images as they are stored. That of a pack is not known.

    @property
    def classes(self) -> list[str]:
        return self.problem.classes

    @property
    def shape(self) -> str:
        """The resize mode, before a model's own preprocessing is taken into account."""
        return "crop" if self.fit == "square" else self.fit

    @functools.cached_property
    def key(self) -> str:
        """Changes with any pixel, label or setting that reaches training or validation."""
        return digest(self.reader, self.problem.key, self.splits["train"].key, self.splits["val"].key)

    @property
    def fingerprint(self) -> str:
        return digest(self.key, self.splits["test"].key if "test" in self.splits else None)

    def counts(self, split: str) -> np.ndarray:
        return self.problem.counts(self.splits[split].labels)

    def decodes_once(self, image_size: int) -> bool:
        """Return whether the images are decoded once, and not in every epoch."""
        pixels = 3 * len(self.splits["train"]) * image_size**2
        return self.reader == "decoded" or (self.reader == "shards" and fits_cache(pixels))

    @property
    def training_images(self) -> int:
        """The number of images that a trial could train on, with those that are yet to be checked."""
        return len(self.splits["train"]) + self.in_reserve

    @property
    def checked_images(self) -> int:
        return len(self.splits["train"]) + len(self.added or ())

    def training_count(self, limit: int | None) -> int:
        return len(self.splits["train"]) if limit is None else min(limit, self.training_images)

    def training(self, limit: int | None) -> Split:
        """Return the images of a `train_limit`. Above the split's own number, added images follow."""
        train = self.splits["train"]
        if limit is None or limit <= len(train) or self.added is None:
            return train.part(limit)
        return train.followed_by(self.added.take(np.arange(min(limit - len(train), len(self.added)))))

    def open(
        self,
        split: str,
        threads: int,
        view: View | None = None,
        limit: int | None = None,
        streams: bool = False,
    ) -> Reader:
        """Return a reader of one split. A trial may have its own `view` and `limit`.

        One that `streams` puts nothing into the node cache.
        """
        part = self.training(limit) if split == "train" else self.splits[split].part(limit)
        view = (view or part.view)._replace(decoding=self.decoding)
        return open_reader(self.reader, replace(part, view=view), threads, streams)


def open_reader(kind: str, split: Split, threads: int, streams: bool) -> Reader:
    if kind == "beton":
        return BetonReader(split, threads)
    return (ShardReader if kind == "shards" else DecodedReader)(split, threads, streams)


def build_catalog(listing: Listing, data: Data, seed: int, view: View | None = None) -> Catalog:
    return checked_catalog(draft_catalog(listing, data, seed), listing, data, view, data.augment)


def ordered_entries(listing: Listing, problem: Problem) -> list[Entry]:
    """Return the entries by stratum and then by name, as they are compared and split."""
    labels = list({entry.label for entry in listing.entries})
    strata = dict(zip(labels, problem.strata(problem.encode(labels)).tolist(), strict=True))
    return sorted(listing.entries, key=lambda e: (strata[e.label], e.member, normalize_unicode(e.location)))


def draft_catalog(
    listing: Listing,
    data: Data,
    seed: int,
    decoding: DecodeSpec | None = None,
    seen: SeenImages | None = None,
) -> Catalog:
    """Split the images without decoding them. A run folder passes the `decoding` that it began with."""
    check_skipped(listing.skipped, len(listing.entries) + len(listing.skipped), data.max_skipped)
    problem = problem_of(listing)
    entries = ordered_entries(listing, problem)
    decoding = decoding or measure_decoding([e for e in entries if e.split == "train"], listing, data)
    parts = make_splits(entries, listing, data, seed, decoding, problem, seen)
    return catalog_of_partition(parts, listing, problem, data, decoding)


def catalog_fingerprints(catalog: Catalog, listing: Listing, data: Data) -> dict[str, int]:
    """Return each image's fingerprint, from the thumbnails that the split has left in the node cache."""
    if not data.finds_groups or not can_compare(listing.entries, listing.reader):
        return {}
    groups = {entry.name: entry.group for split in catalog.splits.values() for entry in split.entries}
    entries = ordered_entries(listing, catalog.problem)
    pictures = thumbnails(entries, listing.reader, catalog.decoding)
    return fingerprints_of([entry._replace(group=groups.get(entry.name, "")) for entry in entries], pictures)


def catalog_of_partition(
    parts: Partition, listing: Listing, problem: Problem, data: Data, decoding: DecodeSpec
) -> Catalog:
    """Return a draft catalog for images that have been split already."""
    fit = data.fit
    if fit == "auto":
        keeps_whole = problem.needs_whole_image
        fit = (
            listing.packed_as[1]
            if listing.packed_as
            else suited_fit(parts.train, listing.reader, keeps_whole)
        )
        if fit == "crop" and keeps_whole:
            fit = "square"  # which trims no margin
    notes = listing.warnings + parts.notes
    catalog = Catalog(
        listing.reader,
        problem,
        {},
        dict(listing.skipped),
        notes,
        decoding,
        fit,
        usual_side=math.inf if listing.packed_as else usual_side(parts.train, listing.reader),
        unscored=parts.unscored,
        unused=parts.unused,
        split_notes=parts.notes,
        in_reserve=len(listing.reserve),
    )
    view = View(data.image_size, catalog.shape, decoding=decoding)
    for name, entries in (("train", parts.train), ("val", parts.val), ("test", parts.test)):
        if entries:
            labels = problem.encode([entry.label for entry in entries])
            own_view = view.for_training(Augmentation.named(data.augment)) if name == "train" else view
            split = Split(entries, np.arange(len(entries)), labels, problem.strata(labels), own_view)
            catalog.splits[name] = replace(split, weights=weights_of(split, listing, problem))
    if any(split.weights is not None for name, split in catalog.splits.items() if name != "train"):
        note = (
            f"Rare {problem.nouns[1]} have more than their share of the images that are scored. So scores "
            "weigh each image by how many of the whole data it stands for."
        )
        catalog = replace(catalog, warnings=[*notes, note], split_notes=[*parts.notes, note])
    return catalog


def checked_catalog(
    draft: Catalog, listing: Listing, data: Data, first_view: View | None, augment: Augment
) -> Catalog:
    """Decode every image, and leave out those that cannot be read.

    `first_view` and `augment` are those of the first trials, which then find the images in the node cache.
    """
    catalog = draft
    if draft.reader == "decoded":  # shards and .beton files are checked as they are read
        catalog = _without_undecodable(draft, first_view, augment)
    check_skipped(catalog.skipped, len(listing.entries) + len(listing.skipped), data.max_skipped)
    splits = {name: split for name, split in catalog.splits.items() if len(split)}
    if not {"train", "val"} <= splits.keys():
        raise InputError(TOO_FEW)
    catalog = replace(catalog, splits=splits)
    return replace(catalog, warnings=catalog.warnings + _concerns(catalog))


def _without_undecodable(draft: Catalog, first_view: View | None, augment: Augment) -> Catalog:
    skipped = dict(draft.skipped)
    splits = dict(draft.splits)
    warnings = list(draft.warnings)
    for name, split in draft.splits.items():
        view = split.view
        if first_view is not None:
            view = first_view.for_training(Augmentation.named(augment if name == "train" else "none"))
        if not can_cache(split.entries, view):
            view = View(CHECKED_SIDE, "stretch", decoding=view.decoding)
        table = decoded_table(split.entries, view, reading_threads())
        bad = undecodable(split.entries, view, table)
        skipped |= {split.entries[position].name: reason for position, reason in bad.items()}
        usable = np.setdiff1d(split.usable, list(bad)).astype(int)
        splits[name] = split.only(usable)
        if name == "train" and table["pixels"][:: -(-len(table) // 64)].max() < _DARK:
            warnings.append("The images are almost black. Check how they were saved.")
    return replace(draft, splits=splits, skipped=skipped, warnings=warnings)


def check_skipped(skipped: dict[str, str], total: int, most: float) -> None:
    if len(skipped) > most * total:
        raise InputError(
            f"data: {len(skipped):,} of {total:,} images cannot be read, and data.max_skipped allows "
            f"{most:.0%}. Repair or remove them, or raise that limit: {describe_skipped(skipped)}."
        )


def describe_skipped(skipped: dict[str, str]) -> str:
    return first_few((f"{name} ({reason})" for name, reason in skipped.items()), 10)


def _concerns(catalog: Catalog) -> list[str]:
    concerns = []
    if catalog.decoding.levels is not None:
        black, white = catalog.decoding.levels
        concerns.append(f"In images of more than 8 bits, {black:g} is read as black and {white:g} as white.")
    if catalog.skipped:
        concerns.append(f"Skipping {len(catalog.skipped):,} unreadable: {describe_skipped(catalog.skipped)}.")
    for split, effect in (("train", "cannot be learnt"), ("val", "are not scored")):
        if missing := [catalog.classes[i] for i in np.flatnonzero(catalog.counts(split) == 0)]:
            outputs = catalog.problem.nouns[1]
            concerns.append(
                f"These {outputs} have no {split} images, so they {effect}: {first_few(missing)}."
            )
    return concerns
