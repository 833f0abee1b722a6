"""Scores a trained model on labelled images, whose classes it matches by name."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from thawtune.spaces.data_source import DataSource, data_source
from thawtune.spaces.data_version import DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_word
from thawtune.spaces.sweep import Data
from thawtune.trainables.cluster.spreading import Helpers
from thawtune.trainables.data.catalog import check_skipped, describe_skipped, draft_catalog
from thawtune.trainables.data.loaders.single_pass import map_images
from thawtune.trainables.data.loaders.split import images_hash
from thawtune.trainables.data.seen_images import SeenImages, short_hashes
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, Entry, Listing
from thawtune.trainables.data.splits.groups import MAX_COMPARED_FOR_SCORES, groups_for_scores
from thawtune.trainables.data.splits.similarity import can_compare, thumbnails
from thawtune.trainables.inference.model_card import ModelCard, TrainingData
from thawtune.trainables.inference.scorer import BatchScorer
from thawtune.trainables.problems.calibration import wanted_precision
from thawtune.trainables.problems.independence import ENOUGH_GROUPS, independent_count, proportional_places
from thawtune.trainables.problems.problem import Labels

# The unknown images are reported as drift if chance would give so many with a lower probability than this.
_DRIFT_CHANCE = 0.001


def _chosen(
    listing: Listing, source: DataSource, asked: str | None, decoding: DecodeSpec
) -> tuple[str, list[Entry], list[str]]:
    """Return the split's name, its entries, and notes on the choice."""
    split = None if asked is None else (SPLIT_NAMES | {"all": "all"}).get(normalize_word(asked), "")
    if split == "":
        raise InputError(f"split: give train, val, test or all; got {asked!r}.")
    parts: dict[str, list[Entry]] = defaultdict(list)
    for entry in listing.entries:
        parts[entry.split].append(entry)
    holds_out = "val" not in parts and split == "val"
    if "train" in parts and split != "all" and (source.is_sweep or holds_out):
        splits = draft_catalog(listing, source.data, source.seed, decoding).splits
        parts = {name: list(part.entries) for name, part in splits.items()}
    split = split or next((name for name in ("val", "test") if name in parts), "all")
    if split != "all" and split not in parts:
        raise InputError(f"split: this data has no {split} split. It has: {first_few(sorted(parts))}.")
    if split == "all":
        return split, listing.entries, []
    others = " and ".join(sorted(parts.keys() - {split}))
    notes = [f"The data also has {others} images; choose with --split."] if others else []
    held = f"The data has no val split, so these are what a sweep with seed {source.seed} would hold out."
    return split, parts[split], [held] if holds_out and not source.is_sweep else notes


def _in_proportion(entries: list[Entry], listing: Listing) -> list[Entry]:
    """Leave out the images by which `data.sample` has given rare classes more than their share."""
    if not listing.stands_for:
        return entries
    weights = np.array([listing.stands_for.get(entry.split, {}).get(entry.label, 1.0) for entry in entries])
    return [entries[place] for place in proportional_places(weights)]


def _with_copies(
    seen: SeenImages, entries: list[Entry], listing: Listing, decoding: DecodeSpec
) -> SeenImages:
    searched = entries[:: -(-len(entries) // MAX_COMPARED_FOR_SCORES)]
    if not len(seen.fingerprints) or not can_compare(searched, listing.reader):
        return seen
    return seen.with_copies(searched, thumbnails(searched, listing.reader, decoding))


def _group_notes(groups: np.ndarray | None) -> list[str]:
    if groups is None or 2 * (count := round(independent_count(len(groups), groups))) > len(groups):
        return []
    too_few = " That is too few to say what to expect on others." if count < ENOUGH_GROUPS else ""
    return [
        f"Many of these {len(groups):,} images are copies or relatives, so they count as only {count:,} "
        f"unrelated ones.{too_few}"
    ]


def _seen_notes(seen: SeenImages, entries: list[Entry]) -> list[str]:
    hashes = short_hashes(entry.digest for entry in entries)
    is_trained = np.isin(hashes, seen.trained)
    related = np.isin(hashes, seen.related) & ~is_trained
    validated = np.isin(hashes, seen.validated) & ~is_trained & ~related

    def part(chosen: np.ndarray) -> str:
        return "these images" if chosen.all() else f"{chosen.sum():,} of these {len(chosen):,} images"

    notes = []
    if is_trained.any():
        notes.append(f"The model has trained on {part(is_trained)}, so its scores are too high.")
    if related.any():
        notes.append(
            f"The model has trained on copies or relatives of {part(related)}, so its scores are too high."
        )
    if validated.any():
        notes.append(f"The model was chosen on {part(validated)}, so its scores are a little high.")
    return notes


def _guessed_notes(
    seen: TrainingData, source: DataSource, entries: list[Entry], known: str | None
) -> list[str]:
    """Return notes for a model without a list of its images. `known` is its sweep's name for this split."""
    trained_splits = ("train", "val") if seen.refitted else ("train",)
    is_same_data = known is None and seen.path is not None and seen.path == source.data.path
    if known in trained_splits or (is_same_data and any(entry.split in trained_splits for entry in entries)):
        return ["The model has trained on these images or on many of them, so its scores are too high."]
    if known == "val":
        return ["The model was chosen on these images, so its scores are a little high."]
    return []


def _drift_notes(card: ModelCard, unknown: int, images: int, groups: np.ndarray | None) -> list[str]:
    """The threshold is itself an estimate, so up to twice its share counts as normal."""
    from scipy.stats import binom

    if card.unknown is None:
        return []
    cases = round(independent_count(images, groups))
    if binom.sf(round(unknown * cases / images) - 1, cases, min(1, 2 * card.unknown.share)) > _DRIFT_CHANCE:
        return []
    return [
        f"{unknown / images:.0%} of these images are unknown to the model, against {card.unknown.share:.0%} "
        "of its own kind. The data has drifted from what it was trained on."
    ]


def _listing(card: ModelCard, data: Data) -> Listing:
    """Read as the model's own data was, so that its names, hashes and held-out images are the same."""
    size = card.image_size
    if data.dataset is not None and card.seen is not None:
        size = card.seen.largest_size or size
    settings = {"image_size": size, "fit": card.fit.removeprefix("floor_"), "pages": card.pages}
    if data.task not in ("auto", card.problem.task):
        raise InputError(f"data.task: this model's task is {card.problem.task}; got {data.task}.")
    settings["task"] = card.problem.task
    rules = max(card.rules, DataVersion.V2)
    return list_data(data.model_copy(update=settings), rules, model_classes=card.classes)


def evaluate(
    card: ModelCard,
    seen_images: SeenImages | None,
    score: BatchScorer,
    data: Any,
    split: str | None,
    precision: Any,
    overrides: Iterable[str],
    helpers: Helpers | None,
) -> dict[str, Any]:
    precision = wanted_precision(precision)
    source = data_source(data, overrides)
    listing = _listing(card, source.data)
    split, entries, split_notes = _chosen(listing, source, split, card.view.decoding)
    if not entries:
        raise InputError(f"data: no image can be read: {describe_skipped(listing.skipped)}.")
    entries = _in_proportion(entries, listing)
    card.problem.check_labels(Labels([entry.label for entry in entries], listing.tag_columns))
    seen = card.seen
    known = {hashed: name for name, hashed in seen.splits.items()}.get(images_hash(entries)) if seen else None
    is_as_validated = known == "val" and not score.is_int8
    numerics = seen.precision if seen and is_as_validated and not seen.refitted else card.precision
    is_exact = card.scaling is not None and card.scaling.needs_float64
    logits = np.empty((len(entries), len(card.classes)), np.float64 if is_exact else np.float32)
    read = np.zeros(len(entries), bool)
    unknown = 0
    skipped = dict(listing.skipped)
    compute = functools.partial(score, precision=numerics)
    images = (listing.reader, entries, card.view)
    for places, outputs in map_images(*images, compute, skipped, "Scoring images", helpers):
        logits[places] = outputs.logits.numpy()
        unknown += 0 if outputs.unknown is None else int(outputs.unknown.sum())
        read[places] = True
    check_skipped(skipped, len(listing.entries) + len(listing.skipped), source.data.max_skipped)
    if not (scored := [entry for entry, is_read in zip(entries, read, strict=True) if is_read]):
        raise InputError(f"data: no image can be read: {describe_skipped(skipped)}.")

    groups = groups_for_scores(scored, listing, source.data, card.view.decoding)
    notes = listing.warnings + _group_notes(groups)
    if seen_images is not None:
        notes += _seen_notes(_with_copies(seen_images, scored, listing, card.view.decoding), scored)
    elif seen is not None:
        notes += _guessed_notes(seen, source, entries, known)
    if numerics != card.precision:
        notes.append(
            f"They are scored in {numerics}, as in the sweep. In {card.precision}, which `predict` uses, "
            "a borderline image may get another label."
        )
    notes += _drift_notes(card, unknown, len(scored), groups)
    if skipped:
        notes.append(f"Skipped {len(skipped):,} unreadable: {describe_skipped(skipped)}.")
    labels = Labels([entry.label for entry in scored], listing.tag_columns, groups)
    values, label_notes = card.problem.evaluate(labels, logits[read], card.temperature, precision)
    return (
        {"task": card.problem.task, "split": split}
        | values
        | {"unknown_share": None if card.unknown is None else unknown / len(scored)}
        | {"skipped": skipped, "notes": notes + label_notes + split_notes}
    )
