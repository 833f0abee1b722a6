"""Brings back a recorded sweep with its data and its factories, and notices if the data has changed."""

import dataclasses
import os
import shlex
from typing import Any

from thawtune.search.setup.preparation import list_sweep_data
from thawtune.search.setup.prepared_sweep import PreparedSweep, decode_for_first_trials
from thawtune.search.store.image_list import ImageList
from thawtune.search.store.image_reserve import ImageReserve
from thawtune.search.store.records import SweepRecord
from thawtune.search.store.run_folder import RunFolder, path_exists
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.sweep_file import DATA_PATH_KEYS
from thawtune.trainables.data.catalog import Catalog, catalog_of_partition, draft_catalog
from thawtune.trainables.data.problem_choice import problem_of
from thawtune.trainables.data.sources.datasets import stored_listing
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import is_remote
from thawtune.trainables.user_code import import_factories


def reopen_data(
    folder: RunFolder, record: SweepRecord, decodes: bool = True, **changes: Any
) -> tuple[Sweep, Listing, Catalog]:
    """Read a recorded sweep's data again. `changes` may hold a new `data` path and keys of `search`.

    Unless it `decodes`, images are decoded only where the sweep has evidently left some out.
    """
    values = dict(record.sweep)
    changes = {key: value for key, value in changes.items() if value is not None}
    data = values["data"] | {
        key: folder.resolve_moved_path(values["data"].get(key), record) for key in DATA_PATH_KEYS
    }
    if "data" in changes:
        data = _relocated(data, os.fspath(changes.pop("data")))
    sweep = Sweep(**values | {"data": data, "search": values["search"] | changes})
    images = ImageList.read(folder.files)
    listing = _listing(folder, record, sweep, images)
    parts = None if images is None else images.parts(listing.entries, sweep.data.path)
    if isinstance(parts, str):
        raise _changed(sweep, parts)
    if parts is None:
        catalog = draft_catalog(listing, sweep.data, sweep.seed, record.decoding)
    else:
        catalog = catalog_of_partition(parts, listing, problem_of(listing), sweep.data, record.decoding)
    counts = {name: len(split) for name, split in catalog.splits.items()}
    if decodes or counts != record.images:
        catalog = decode_for_first_trials(catalog, listing, sweep, record.models)
    if catalog.fingerprint != record.data_fingerprint:
        now = {name: len(split) for name, split in catalog.splits.items()}
        what = "images or labels differ" if now == record.images else f"it had {record.images}, now {now}"
        raise _changed(sweep, what)
    return sweep, listing, catalog


def _listing(folder: RunFolder, record: SweepRecord, sweep: Sweep, images: ImageList | None) -> Listing:
    if sweep.data.dataset is not None:
        return dataclasses.replace(stored_listing(folder.files), rules=record.rules)
    path = str(sweep.data.path)
    if not is_remote(path) and not path_exists(path):
        raise InputError(
            f"data.path: {path} is gone. If the data has moved, give its new place: "
            f"thawtune resume {shlex.quote(folder.location)} --data PATH"
        )
    was_drawn = images.name_test(sweep.data.path) if images and sweep.data.sample else None
    return list_sweep_data(sweep, record.rules, was_drawn=was_drawn)


def _changed(sweep: Sweep, what: str) -> InputError:
    return InputError(
        f"data.path: the data in {sweep.data.path} has changed since the sweep began: {what}. Earlier "
        "scores would not be comparable. Put it back, point --data at a copy, or start a new sweep."
    )


def reopen(
    folder: RunFolder, changes: dict[str, Any], given: dict[str, Any]
) -> tuple[PreparedSweep, SweepRecord]:
    record = folder.sweep()
    sweep, listing, catalog = reopen_data(folder, record, **changes)
    reserve = ImageReserve(catalog, listing, sweep.data, folder.files)
    if (changes_found := reserve.restore()) is not None:
        raise _changed(sweep, changes_found)
    code_folder = folder.resolve_moved_path(record.code_folder, record)
    factories = import_factories(sweep, code_folder, given)
    update = {"sweep": sweep.plain(), "code_folder": code_folder, "location": folder.location}
    models = {info.sized_model: info for info in record.models}
    prepared = PreparedSweep(
        sweep, code_folder, listing, reserve.catalog, factories, models, record.goal, [], is_reopened=True
    )
    prepared.teacher = record.teacher
    prepared.earlier = record.earlier
    return prepared, record.model_copy(update=update)


def _relocated(data: dict[str, Any], path: str) -> dict[str, Any]:
    """Move data.path. The other paths keep their place relative to it, if they are found there."""
    old = data["path"]
    new = path if is_remote(path) else os.path.abspath(os.path.expanduser(path))
    moved = {"path": new}
    for key in DATA_PATH_KEYS[1:]:
        if old and isinstance(data[key], str) and not is_remote(new):
            beside = os.path.normpath(os.path.join(new, os.path.relpath(data[key], old)))
            if os.path.exists(os.path.dirname(beside)) and not os.path.exists(data[key]):
                moved[key] = beside
    return data | moved
