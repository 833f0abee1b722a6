"""Reads listed images once, for a command that needs no cache of them."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.loaders.beton import BetonReader
from thawtune.trainables.data.loaders.decoded import FileReader
from thawtune.trainables.data.loaders.shards import ShardReader
from thawtune.trainables.data.loaders.split import Reader, Split, limited_ids
from thawtune.trainables.data.sources.listing import Entry, ProgressTicker, reading_threads

_BATCH_PIXELS = 32 * 224**2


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
