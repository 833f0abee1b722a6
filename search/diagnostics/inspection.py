"""What `thawtune inspect` finds: how a data set is read, with no model and no sweep."""

from collections import Counter
from typing import Any

import numpy as np

from thawtune.search.diagnostics.inspection_page import page_place, write_samples
from thawtune.spaces.data_source import DataSource
from thawtune.trainables.data.catalog import CHECKED_SIDE, Catalog, checked_catalog, draft_catalog
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import Folder, Location
from thawtune.trainables.problems.regression import Regression


def _groups(catalog: Catalog) -> dict[str, int]:
    members = Counter(entry.group for split in catalog.splits.values() for entry in split.entries)
    sizes = [size for group, size in members.items() if group and size > 1]
    return {"count": len(sizes), "images": sum(sizes), "largest": max(sizes, default=0)}


def _target_ranges(catalog: Catalog) -> dict[str, dict[str, float]]:
    """Return the spread of each numeric target among the training images."""
    problem = catalog.problem
    if not isinstance(problem, Regression):
        return {}
    ranges = {}
    for name, column in zip(problem.classes, problem.in_units(catalog.splits["train"].labels).T, strict=True):
        if not np.isnan(column).all():
            figures = np.nanquantile(column, [0, 0.5, 1]).tolist()
            ranges[name] = dict(zip(("min", "median", "max"), figures, strict=True))
    return ranges


def _left_out(listing: Listing, catalog: Catalog) -> dict[str, list[str]]:
    """Return the names of the files that no split has, by the reason."""
    reasons = listing.left_out | {name: f"unreadable ({why})" for name, why in catalog.skipped.items()}
    used = {(entry.name, entry.split) for split in catalog.splits.values() for entry in split.entries}
    leaking = {(entry.name, entry.split) for entry in (*catalog.unscored, *catalog.unused)}
    for entry in listing.entries:
        if (entry.name, entry.split) in leaking:
            reasons[entry.shown] = "with a copy or relative in another split"
        elif (entry.name, entry.split) not in used:
            reasons[entry.shown] = "beyond data.train_fraction or data.val_limit"
    by_reason: dict[str, list[str]] = {}
    for name, why in reasons.items():
        by_reason.setdefault(why, []).append(name)
    return by_reason


def inspect_data(source: DataSource, html: Location | None) -> dict[str, Any]:
    place = None if html is None else page_place(html)
    data = source.data
    listing = list_data(data)
    draft = draft_catalog(listing, data, source.seed)
    view = View(CHECKED_SIDE, draft.shape, decoding=draft.decoding)
    catalog = checked_catalog(draft, listing, data, view, "none")
    train, val = (catalog.splits[split].labels for split in ("train", "val"))
    problem = catalog.problem
    values = {
        "task": problem.task,
        "classes": catalog.classes,
        "labels_from": listing.label_sources,
        "images": {name: len(split) for name, split in catalog.splits.items()},
        "class_counts": {name: catalog.counts(name).tolist() for name in catalog.splits},
        "target_ranges": _target_ranges(catalog),
        "val_is_held_out": all(entry.split != "val" for entry in listing.entries),
        "fit": catalog.fit,
        "groups": _groups(catalog),
        "left_out": _left_out(listing, catalog),
        "notes": catalog.warnings + problem.warnings(train, val, f"val_{problem.scores_type.default_metric}"),
        "page": None,
    }
    if place is not None:
        folder, name = place
        values["page"] = write_samples(
            (Folder(folder.location, listing.files()), name), values, catalog, data.image_size
        )
    return values
