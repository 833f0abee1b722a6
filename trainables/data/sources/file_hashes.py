"""Hashes image files and checks their headers, remembering both by size and modification time."""

import contextlib
import itertools
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import xxhash

from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import UnreadableError, open_image
from thawtune.trainables.data.decode.rgb import MAX_PIXELS
from thawtune.trainables.data.sources.listing import Entry, Listing, ProgressTicker, reading_threads
from thawtune.trainables.io.node_cache import file_stamp, load_memo, save_memo

_PART = 64  # files that a thread takes at a time
_MAX_PIXELS_BEFORE_V3 = 80_000_000  # a larger image had no place in the split


def hash_files(listing: Listing, source: str, rules: DataVersion) -> None:
    """Give a digest to each entry that has none, and move those that are not images to `skipped`."""
    waiting = [entry for entry in listing.entries if not entry.digest]
    if not waiting:
        return
    max_pixels = MAX_PIXELS if rules >= DataVersion.V3 else _MAX_PIXELS_BEFORE_V3
    memo = f"hashes-{digest(source, max_pixels)}"
    known = load_memo(memo) or {}
    found = {}

    def hash_part(start: int) -> list[list[str] | UnreadableError]:
        outcomes: list[list[str] | UnreadableError] = []
        for entry in waiting[start : start + _PART]:
            try:
                outcomes.append(_hashed(entry, known.get(entry.name), max_pixels))
            except UnreadableError as error:
                outcomes.append(UnreadableError(str(error)))  # whose traceback holds no file's content
        return outcomes

    ticker = ProgressTicker("Checking images", len(waiting))
    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(reading_threads())
        stack.callback(pool.shutdown, cancel_futures=True)  # or Ctrl-C would wait for all files
        outcomes = itertools.chain.from_iterable(pool.map(hash_part, range(0, len(waiting), _PART)))
        for done, (entry, outcome) in enumerate(zip(waiting, outcomes, strict=True)):
            if isinstance(outcome, UnreadableError):
                listing.skipped[entry.name] = str(outcome)
            else:
                found[entry.name] = outcome
            ticker.at(done)
    listing.entries = [
        entry if entry.digest else entry._replace(digest=found[entry.name][1])
        for entry in listing.entries
        if entry.digest or entry.name in found
    ]
    if any(known.get(name) != outcome for name, outcome in found.items()):
        save_memo(memo, known | found)


def _hashed(entry: Entry, known: list[str] | None, max_pixels: int) -> list[str]:
    try:
        status = os.stat(entry.location)
    except OSError as error:
        raise UnreadableError(error.strerror) from None
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableError("not a regular file")
    if known is not None and known[0] == file_stamp(status):
        return known
    content = entry.read()
    open_image(content, max_pixels)
    return [file_stamp(status), xxhash.xxh3_128_hexdigest(content)]


def hash_large_file(path: str) -> str:
    memo = f"hash-{digest(path)}"
    now = file_stamp(os.stat(path))
    known = load_memo(memo)
    if known is None or known[0] != now:
        state = xxhash.xxh3_128()
        with open(path, "rb") as file:
            for piece in iter(lambda: file.read(2**24), b""):
                state.update(piece)
        known = [now, state.hexdigest()]
        save_memo(memo, known)
    return str(known[1])
