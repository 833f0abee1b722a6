"""Audits a data set's labels and copies, with no sweep."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from thawtune.search.audit.audit_files import write_audit
from thawtune.search.audit.findings import AuditFindings
from thawtune.search.audit.review_page import review_page
from thawtune.search.store.outputs import new_folder
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data, Sweep
from thawtune.spaces.sweep_file import with_absolute_paths
from thawtune.trainables.audit.duplicates import find_duplicates
from thawtune.trainables.audit.features import ImageFeatures, describe
from thawtune.trainables.audit.label_doubts import doubted_labels, label_misfits
from thawtune.trainables.cluster.spreading import helpers_at
from thawtune.trainables.data.catalog import check_skipped, describe_skipped
from thawtune.trainables.data.loaders.bit_depth import measure_decoding
from thawtune.trainables.data.loaders.split import group_numbers
from thawtune.trainables.data.problem_choice import MAX_CLASSES, problem_of
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.io.storage import Folder, Location
from thawtune.trainables.problems.multiclass import Multiclass
from thawtune.trainables.problems.problem import Problem

_MODEL = "facebook/dinov2-small"
_IMAGE_SIZE = 168
# Each image takes about 12 kB of memory.
_MAX_IMAGES = 500_000
_KEPT_FIRST = {"test": 0, "val": 1, "train": 2}  # so that leaving out copies keeps scores comparable
_FEW = 10  # images a class


def _check_is_outside(folder: Folder, data: Data) -> None:
    place = Path(folder.location).resolve()
    for source in (data.path, data.val, data.test, data.images):
        if isinstance(source, str) and place.is_relative_to(os.path.realpath(source)):
            raise InputError(f"--to: {folder.location} lies within the data. Choose a folder outside it.")


def _problem(listing: Listing) -> Problem:
    """Return the problem that all splits pose together. Unlike a sweep's, it may have a single class."""
    if listing.task == "multiclass":
        return Multiclass(classes=sorted({entry.label for entry in listing.entries}))
    return problem_of(replace(listing, entries=[entry._replace(split="train") for entry in listing.entries]))


def _ranks_for_keeping(
    entries: list[Entry], misfits: Callable[[], np.ndarray], groups: np.ndarray
) -> np.ndarray:
    """Rank copies for keeping: first those with the likeliest label, and among these by their split."""
    ranks = np.array([_KEPT_FIRST[entry.split] for entry in entries])
    labels = group_numbers(entry.label for entry in entries)
    labelled_groups = set(zip(groups.tolist(), labels.tolist(), strict=True))
    if len(labelled_groups) == len(set(groups.tolist())):  # no copies disagree
        return ranks
    order = np.argsort(misfits(), kind="stable")
    best_labels = labels[order[np.unique(groups[order], return_index=True)[1]]]
    return np.asarray(ranks + len(_KEPT_FIRST) * (labels != best_labels[groups]))


def _notes(listing: Listing, problem: Problem, targets: np.ndarray) -> list[str]:
    notes = list(listing.warnings)
    if listing.skipped:
        notes.append(f"Skipped {len(listing.skipped):,} unreadable: {describe_skipped(listing.skipped)}.")
    if small := int((problem.counts(targets) < _FEW).sum()):
        notes.append(
            f"{small:,} of the {problem.nouns[1]} have under {_FEW} images, too few to judge their "
            "labels well."
        )
    if problem.task == "multiclass" and len(problem.classes) < 2:
        notes.append("With one class, no label can be judged.")
    return notes


def _find(problem: Problem, entries: list[Entry], described: ImageFeatures) -> AuditFindings:
    targets = problem.encode([entry.label for entry in entries])
    doubts = doubted_labels(problem, described.features, targets)
    misfits = functools.partial(label_misfits, problem, described.features, targets)
    ranks = functools.partial(_ranks_for_keeping, entries, misfits)
    copies = find_duplicates(described.features, described.outlines, ranks)
    copies.sort(key=lambda copy: entries[copy.image].split == entries[copy.original].split)
    return AuditFindings(problem, entries, targets, described.features, doubts, copies)


def audit_data(
    data: Data, to: Location | None, model: Any, image_size: int | None, address: str | None
) -> dict[str, Any]:
    if to is None:
        return _audit(data, None, model, image_size, address)
    with new_folder(to) as folder:
        _check_is_outside(folder, data)
        return _audit(data, folder, model, image_size, address)


def _audit(
    data: Data, folder: Folder | None, model: Any, image_size: int | None, address: str | None
) -> dict[str, Any]:
    size = Data(path=".", image_size=_IMAGE_SIZE if image_size is None else image_size).image_size
    sweep = Sweep(
        data=data.model_copy(update={"image_size": size}), model=[model or _MODEL], space={}, cache=False
    )
    sweep = with_absolute_paths(sweep, Path.cwd())
    listing = list_data(sweep.data)
    total = len(listing.entries) + len(listing.skipped)
    problem = _problem(listing)
    if total > _MAX_IMAGES or len(problem.classes) > MAX_CLASSES:
        raise InputError(
            f"data: an audit takes {_MAX_IMAGES:,} images in {MAX_CLASSES:,} classes at most. Give a part."
        )
    check_skipped(listing.skipped, total, data.max_skipped)
    decoding = measure_decoding(listing.entries, listing, data)
    with helpers_at(address) as helpers:
        described = describe(sweep, os.getcwd(), listing, decoding, helpers)
    check_skipped(listing.skipped, total, data.max_skipped)
    if not (entries := [listing.entries[place] for place in described.places]):
        raise InputError(f"data: no image can be read: {describe_skipped(listing.skipped)}.")
    findings = _find(problem, entries, described)
    values = {
        "task": problem.task,
        "images": len(entries),
        "classes": len(problem.classes),
        "model": sweep.model_names[0],
        "image_size": size,
        "suspect_labels": findings.suspect_labels(),
        "near_duplicates": findings.near_duplicates(),
        "skipped": listing.skipped,
        "notes": _notes(listing, problem, findings.targets),
    }
    if folder is None:
        return values
    folder.restrict(listing.files())
    return values | write_audit(
        folder, values, review_page(findings, values, listing, decoding, data, folder), listing
    )
