"""A cache on the local disk that the trials of one machine share. It may be deleted between sweeps."""

import contextlib
import fcntl
import json
import os
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from thawtune.spaces.cache_folder import cache_error, cache_folder, cache_place
from thawtune.spaces.errors import StorageError
from thawtune.trainables.io.storage import Folder

KEPT_BYTES = 20 * 10**9  # past this, files are dropped when another is made, longest unused first
_PAGE = 4096


def file_stamp(status: os.stat_result) -> str:
    # The change time too, because `cp -p` and rsync can bring back a modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def load_memo(name: str) -> Any:
    """Return the value that `save_memo` stored under this name, or None."""
    try:
        return json.loads((cache_folder() / f"{name}.json").read_bytes())
    except (OSError, StorageError, ValueError):
        return None


def save_memo(name: str, value: Any) -> None:
    """Remember a value, if the disk has room. A memo only saves time."""
    with contextlib.suppress(StorageError):
        Folder(cache_folder()).write(f"{name}.json", json.dumps(value).encode())


def make_room() -> None:
    files = []
    for entry in os.scandir(cache_folder()):
        with contextlib.suppress(FileNotFoundError):
            if entry.is_file():
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for index, (_, size, path) in enumerate(sorted(files, reverse=True)):
        total += size
        if total > KEPT_BYTES and index >= 16:  # the newest belong to the sweeps that are running
            Path(path).unlink(missing_ok=True)


def fits_cache(size: int) -> bool:
    """Return whether an optional table of this size leaves half of the cache free for others."""
    return 2 * size <= KEPT_BYTES


def free_bytes() -> int:
    folder = cache_place()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    return shutil.disk_usage(existing).free


def has_room(size: int) -> bool:
    """Return whether the disk has twice this many bytes free."""
    return 2 * size <= free_bytes()


def has_rows(name: str) -> bool:
    return (cache_place() / f"{name}.rows").exists()


def shared_rows(
    name: str, rows: int, width: int, chunk: int, compute: Callable[[int, int], np.ndarray]
) -> np.ndarray:
    """Return a read-only, memory-mapped table of `rows` by `width` bytes, computed once per machine.

    `compute(start, stop)` gives one chunk of rows. Processes that ask at the same time share out the
    chunks. The file opens with a checksum per chunk, so a damaged or half-written one is computed again.
    """
    path = cache_folder() / f"{name}.rows"
    starts = range(0, rows, chunk)
    offset = -(-8 * len(starts) // _PAGE) * _PAGE

    def fill_chunk(file: int, index: int, wait: bool) -> bool:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 8, 8 * index)
        except (BlockingIOError, PermissionError):
            return False
        start = starts[index]
        stop = min(rows, starts[index] + chunk)
        position = offset + start * width
        size = (stop - start) * width
        stored = os.pread(file, 8, 8 * index)
        if not any(stored) or stored != _checksum(os.pread(file, size, position)):
            content = np.ascontiguousarray(compute(start, stop)).reshape(-1).data
            # Not through the map: there a full disk would kill the process with SIGBUS.
            written = 0
            while written < size:
                written += os.pwrite(file, content[written:], position + written)
            os.pwrite(file, _checksum(content), 8 * index)
        fcntl.lockf(file, fcntl.LOCK_UN, 8, 8 * index)
        return True

    try:
        if not path.exists():
            make_room()
        path.touch()
        with path.open("r+b", buffering=0) as file:
            locked = [
                index for index in range(len(starts)) if not fill_chunk(file.fileno(), index, wait=False)
            ]
            for index in locked:
                fill_chunk(file.fileno(), index, wait=True)
            return np.asarray(np.memmap(file, np.uint8, "r", offset, (rows, width)))
    except OSError as error:
        raise cache_error(path, error) from error


def _checksum(content: bytes | memoryview) -> bytes:
    return struct.pack("<Q", xxhash.xxh3_64_intdigest(content) | 1)
