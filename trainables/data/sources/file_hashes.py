"""Hashes image files and checks their headers, remembering both by size and modification time."""

import os
import stat

import xxhash

from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import UnreadableError, open_image
from thawtune.trainables.data.decode.rgb import MAX_PIXELS
from thawtune.trainables.data.sources.listing import Entry, Listing, ProgressTicker
from thawtune.trainables.io.node_cache import file_stamp, load_memo, save_memo

_MAX_PIXELS_BEFORE_V3 = 80_000_000  # a larger image had no place in the split


def hash_files(listing: Listing, source: str, rules: DataVersion) -> None:
    """Give each entry its digest, and move those that are not images to `skipped`."""
    max_pixels = MAX_PIXELS if rules >= DataVersion.V3 else _MAX_PIXELS_BEFORE_V3
    memo = f"hashes-{digest(source, max_pixels)}"
    known = load_memo(memo) or {}
    current = {}
    usable = []
    ticker = ProgressTicker("Checking images", len(listing.entries))
    for done, entry in enumerate(listing.entries):
        try:
            current[entry.name] = _hashed(entry, known.get(entry.name), max_pixels)
            usable.append(entry._replace(digest=current[entry.name][1]))
        except UnreadableError as error:
            listing.skipped[entry.name] = str(error)
        ticker.at(done)
    listing.entries = usable
    if current != known:
        save_memo(memo, current)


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
