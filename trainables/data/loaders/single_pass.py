"""Reads listed images once, for a command that needs no cache of them."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from thawtune.trainables.data.decode.image import UnreadableError, View, decode_to_view
from thawtune.trainables.data.loaders.beton import BetonReader
from thawtune.trainables.data.loaders.shards import ShardReader
from thawtune.trainables.data.loaders.split import Pixels, Reader, Split, limited_ids
from thawtune.trainables.data.sources.listing import Entry, ProgressTicker

T = TypeVar("T")
_BATCH_PIXELS = 32 * 224**2


def batch_size(view: View) -> int:
    return min(64, max(1, _BATCH_PIXELS // view.side**2))


def one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield each item only after the next has been drawn, so that work on that has begun."""
    held: list[T] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


class _FileReader(Reader):
    def _one(self, sample: int) -> tuple[int, np.ndarray, float] | None:
        entry = self.split.entry(sample)
        try:
            return (sample, *decode_to_view(entry.read(), self.split.view))
        except UnreadableError as error:
            self.unreadable[entry.name] = str(error)
            return None

    def read(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
        with ThreadPoolExecutor(self.threads) as pool:
            for decoded in one_ahead(pool.map(self._one, ids.tolist()) for ids in batches):
                good = list(filter(None, decoded))
                yield Pixels(*(np.array([sample[column] for sample in good]) for column in range(3)))


_READERS = {"decoded": _FileReader, "shards": ShardReader, "beton": BetonReader}


def read_once(
    reader: str, entries: list[Entry], view: View, unreadable: dict[str, str], activity: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of positions in `entries` with their pixels. Add what is left out to `unreadable`."""
    ticker = ProgressTicker(activity, len(entries))
    start = 0
    for _, run in itertools.groupby(entries, lambda entry: entry.location if reader == "beton" else ""):
        ids = np.arange(len(part := list(run)))
        opened = _READERS[reader](Split(part, ids, ids, ids, view), min(16, os.cpu_count() or 1))
        for pixels in opened.read(np.split(ids, range(batch_size(view), len(ids), batch_size(view)))):
            if len(pixels.ids):
                yield start + pixels.ids, pixels.images
                ticker.at(start + int(pixels.ids[-1]) + 1)
        unreadable |= opened.unreadable
        start += len(part)


def read_split(reader: str, split: Split, limit: int, view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of ids with their pixels, of a stratified sample of at most `limit` images."""
    ids = limited_ids(split.strata, limit)
    entries = [split.entry(sample) for sample in ids]
    for places, pixels in read_once(reader, entries, view, {}, "Reading images"):
        yield ids[places], pixels
