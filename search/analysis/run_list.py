"""Finds the run folders under a folder or a bucket, and says how each stands."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.store import lease
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import InputError, StorageError, ThawtuneError
from thawtune.trainables.io.storage import Folder, Location, is_remote

Entry = dict[str, Any]
_KEYS_OF_RESULTS = ("strategy", "created_at", "seconds", "trials", "metric", "best_value")
_READERS = 16  # a bucket answers slowly, but answers many at once


def _entry(location: str, state: str, message: str) -> Entry:
    return {"folder": location, "state": state, "message": message} | dict.fromkeys(_KEYS_OF_RESULTS)


def _entry_of_results(results: Results) -> Entry:
    entry = _entry(results.folder.location, results.state, results.message)
    for driver in lease.live_holders(results.folder.files).values():
        if driver.activity:  # the summary is still that of the driver before
            entry = _entry(results.folder.location, "starting", driver.doing)
    return entry | {
        "strategy": results.record.strategy,
        "created_at": results.record.created_at,
        "seconds": round(results.seconds, 1),
        "trials": len(results),
        "metric": results.metric,
        "best_value": next((winner.best_value for winner in results.top(1)), None),
    }


def _read_entry(location: str) -> Entry | None:
    """Return None for a folder whose driver has given up before its first record."""
    folder = RunFolder(location)
    try:
        if RunFolder.has_sweep(folder.files.entries()):
            return _entry_of_results(Results(location))
        driver = folder.first_driver()
    except FileNotFoundError:
        return None
    except ThawtuneError as error:
        return _entry(location, "unreadable", str(error))
    if driver is None:
        return None
    if driver.is_alive:
        return _entry(location, "starting", driver.doing)
    return _entry(location, "stopped", driver.last_doing)


def _places_to_read(top: Folder) -> Iterator[str]:
    """Yield the run folders, and the folders that cannot be listed. Hidden folders are passed over."""
    waiting = deque([top.location])
    visited = set()
    while waiting:
        location = waiting.popleft()
        real = location if is_remote(location) else os.path.realpath(location)
        if real in visited:  # through a link
            continue
        visited.add(real)
        try:
            entries = Folder(location).entries()
        except FileNotFoundError:  # it has just been deleted
            continue
        except StorageError:
            yield location
            continue
        if RunFolder.has_sweep(entries) or RunFolder.has_only_begun(entries):
            yield location
            continue
        below = [name for name, is_folder in entries.items() if is_folder and not name.startswith(".")]
        paths = [os.path.join(location, name) for name in below]
        waiting.extend(sorted(paths, key=lambda path: (os.path.islink(path), path)))


def find_runs(location: Location) -> list[Entry]:
    top = Folder(location)
    try:
        top.entries()
    except FileNotFoundError:
        raise InputError(f"{top.location} is not a folder.") from None
    with ThreadPoolExecutor(_READERS) as pool:
        entries = pool.map(_read_entry, sorted(_places_to_read(top)))
        return [entry for entry in entries if entry is not None]
