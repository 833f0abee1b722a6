"""Reads listed images once, here or on a cluster, for a command that needs no cache of them."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from thawtune.spaces.errors import InputError
from thawtune.trainables.cluster.spreading import Helpers, spread
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.loaders.beton import BetonReader
from thawtune.trainables.data.loaders.decoded import FileReader
from thawtune.trainables.data.loaders.shards import ShardReader
from thawtune.trainables.data.loaders.split import Reader, Split, limited_ids
from thawtune.trainables.data.sources.entry_table import EntryTable
from thawtune.trainables.data.sources.listing import Entry, ProgressTicker, reading_threads
from thawtune.trainables.io.storage import is_remote

_BATCH_PIXELS = 32 * 224**2
R = TypeVar("R")
CHUNK = 256  # images that a worker of a cluster takes at a time


def batch_size(view: View) -> int:
    return min(64, max(1, _BATCH_PIXELS // view.side**2))


_READERS: dict[str, Callable[[Split, int], Reader]] = {
    "decoded": FileReader,
    "shards": functools.partial(ShardReader, streams=True),
    "beton": BetonReader,
}


def read_once(
    reader: str, entries: list[Entry], view: View, unreadable: dict[str, str]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of positions in `entries` with their pixels. Add what is left out to `unreadable`."""
    start = 0
    for _, run in itertools.groupby(entries, lambda entry: entry.location if reader == "beton" else ""):
        ids = np.arange(len(part := list(run)))
        opened = _READERS[reader](Split(part, ids, ids, ids, view), reading_threads())
        for pixels in opened.read(np.split(ids, range(batch_size(view), len(ids), batch_size(view)))):
            if len(pixels.ids):
                yield start + pixels.ids, pixels.images
        unreadable |= opened.unreadable
        start += len(part)


def read_split(reader: str, split: Split, limit: int, view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of ids with their pixels, of a stratified sample of at most `limit` images."""
    ids = limited_ids(split.strata, limit)
    entries = [split.entry(sample) for sample in ids]
    ticker = ProgressTicker("Reading images", len(entries))
    for places, pixels in read_once(reader, entries, view, {}):
        yield ids[places], pixels
        ticker.at(int(places[-1]) + 1)


def check_is_visible(path: str) -> None:
    """Refuse to go on without a file that the driver sees, or all images would count as unreadable."""
    if not is_remote(path) and not os.path.exists(path):
        raise InputError(f"{path} is missing. Mount the data at the same path on every node.")


@dataclass(frozen=True)
class _ChunkPass(Generic[R]):
    reader: str
    entries: Sequence[Entry]
    view: View
    compute: Callable[[np.ndarray], R]
    size: int

    def __call__(self, start: int) -> tuple[list[tuple[np.ndarray, R]], dict[str, str]]:
        entries = list(self.entries[start : start + self.size])
        check_is_visible(entries[0].location)
        unreadable: dict[str, str] = {}
        batches = read_once(self.reader, entries, self.view, unreadable)
        return [(start + places, self.compute(pixels)) for places, pixels in batches], unreadable


def map_images(
    reader: str,
    entries: list[Entry],
    view: View,
    compute: Callable[[np.ndarray], R],
    unreadable: dict[str, str],
    activity: str,
    helpers: Helpers | None,
) -> Iterator[tuple[np.ndarray, R]]:
    """Yield batches of positions in `entries`, with what `compute` makes of their pixels."""
    ticker = ProgressTicker(activity, len(entries))
    if helpers is None or reader == "beton":  # FFCV would compile its loader again for each chunk
        for places, pixels in read_once(reader, entries, view, unreadable):
            yield places, compute(pixels)
            ticker.at(int(places[-1]) + 1)
        return
    starts = range(0, len(entries), CHUNK)
    results = spread(_ChunkPass(reader, EntryTable(entries), view, compute, CHUNK), starts, helpers)
    for (batches, skipped), start in zip(results, starts, strict=True):
        yield from batches
        unreadable |= skipped
        ticker.at(min(start + CHUNK, len(entries)))
