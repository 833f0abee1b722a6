"""Applies `data.review` to a listing. The user's files stay as they are."""

from collections import defaultdict
from collections.abc import Sequence

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.listed_images import find_images
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.sources.review_file import Decision, read_review
from thawtune.trainables.data.sources.review_labels import LabelReader


def _disagreement(first: Decision, second: Decision) -> InputError:
    row = first.where.rpartition(", ")[2]
    return InputError(f"{second.where}: {row} decides otherwise on {second.path}. Keep one of the two.")


def _decisions_by_image(file: str, listing: Listing, data: Data) -> dict[str, list[Decision]]:
    decisions = read_review(file)
    if not decisions:
        listing.warnings.append(f"data.review: {file} has no decision.")
        return {}
    names = list(dict.fromkeys(decision.path for decision in decisions))
    found = find_images(names, file, "data.review", listing, data)
    by_image = defaultdict(list)
    for decision in decisions:
        if decision.path in found:
            by_image[found[decision.path]].append(decision)
    for first, *others in by_image.values():
        for other in others:
            if other.action != first.action:
                raise _disagreement(first, other)
    return by_image


def _reviewed_label(entry: Entry, decisions: list[Decision], reader: LabelReader) -> str:
    labels = []
    for decision in decisions:
        label = reader.label(decision.label, entry.label, decision.where) if decision.label else entry.label
        if decision.action == "keep" and label != entry.label:
            raise InputError(
                f"{decision.where}: the action is keep, but '{decision.label[:60]}' is not the image's "
                "label. Write relabel, or leave the label empty."
            )
        labels.append(label)
        if label != labels[0]:
            raise _disagreement(decisions[0], decision)
    return labels[0]


def _relabel(listing: Listing, by_image: dict[str, list[Decision]], reader: LabelReader) -> None:
    splits = []  # of the images that change
    for place, entry in enumerate(listing.entries):
        decisions = by_image.get(normalize_unicode(entry.shown))
        if decisions is None or decisions[0].action == "exclude":
            continue
        label = _reviewed_label(entry, decisions, reader)
        if label != entry.label:
            listing.entries[place] = entry._replace(label=label)
            splits.append(entry.split)
    if splits:
        held = len(splits) - splits.count("train")
        scored = f" Of those, {held:,} are validation or test images." if held else ""
        listing.warnings.append(f"Giving {len(splits):,} images a new label (data.review).{scored}")


def apply_review(listing: Listing, data: Data, more_names: Sequence[str]) -> set[str]:
    """Give images their new labels, and return those that are to be left out."""
    if not data.review:
        return set()
    by_image = _decisions_by_image(data.review, listing, data)
    _relabel(listing, by_image, LabelReader(listing, more_names))
    listing.reviewed = {
        image: (first.action, first.label) for image, (first, *_) in by_image.items() if first.action
    }
    listing.kept_copies = {
        image for image, own in by_image.items() if any(one.stays_beside_copies for one in own)
    }
    return {image for image, (action, _) in listing.reviewed.items() if action == "exclude"}
