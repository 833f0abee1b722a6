"""Reads WebDataset shards into the node cache or, where they are too large for it, a window at a time."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL

from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import UnreadableError, decode_to_view
from thawtune.trainables.data.loaders.decoded import picture_table
from thawtune.trainables.data.loaders.split import Pixels, Reader, Split
from thawtune.trainables.data.sources.listing import Entry, read_range
from thawtune.trainables.io.node_cache import fits_cache, has_room, has_rows
from thawtune.trainables.io.storage import RETRY_SECONDS, locate, with_retries

_RUN = 16  # neighbours in a shard that are fetched with one read
_WINDOW = 2048  # samples that are shuffled together and held in memory, still encoded
_GAP = 2**16  # bytes that are cheaper to read over than to skip


def _stamp(location: str) -> tuple[str, int, int]:
    fs, path = locate(location)
    info = with_retries(lambda: fs.get_file_info(path), location, RETRY_SECONDS)
    return location, info.size, info.mtime_ns


def fetch_samples(entries: Mapping[int, Entry]) -> dict[int, bytes]:
    """Return the image of each entry, under its number. Neighbours in a shard are fetched with one read."""
    spans: list[list[int]] = []
    for sample in sorted(entries, key=lambda sample: (entries[sample].location, entries[sample].offset)):
        entry = entries[sample]
        last = entries[spans[-1][-1]] if spans else None
        near = last and last.location == entry.location and entry.offset - last.offset - last.size < _GAP
        if near and len(spans[-1]) < 16 * _RUN:
            spans[-1].append(sample)
        else:
            spans.append([sample])

    def fetch(span: list[int]) -> dict[int, bytes]:
        first = entries[span[0]]
        last = entries[span[-1]]
        content = read_range(first.location, first.offset, last.offset + last.size - first.offset)
        starts = {sample: entries[sample].offset - first.offset for sample in span}
        return {sample: content[start : start + entries[sample].size] for sample, start in starts.items()}

    with ThreadPoolExecutor(8) as pool:
        return {sample: content for part in pool.map(fetch, spans) for sample, content in part.items()}


class ShardReader(Reader):
    def __init__(self, split: Split, threads: int, streams: bool = False) -> None:
        super().__init__(split, threads)
        stored = sorted(range(len(split)), key=lambda i: (split.entry(i).location, split.entry(i).offset))
        self._stored = np.array(stored)
        self._position = np.argsort(stored)
        size = 3 * len(split) * split.view.side**2
        if not streams and fits_cache(size):
            self._decode_once(size)

    def _decode_once(self, size: int) -> None:
        """Decode the shards into the node cache if it has room.

        The pixels and their order are the same without.
        """
        entries = [self.split.entry(sample) for sample in self._stored]
        view = self.split.view
        # A sample's digest is of a part of it, so the shards' own dates count too.
        with ThreadPoolExecutor(8) as pool:
            shards = list(pool.map(_stamp, dict.fromkeys(entry.location for entry in entries)))
        samples = [(entry.offset, entry.digest) for entry in entries]
        name = f"images-{digest(shards, samples, view.key, PIL.__version__)}"

        def files(start: int, stop: int) -> Callable[[int], bytes]:
            contents = self._fetch([self._stored[start:stop]])
            return lambda row: contents[self._stored[row]]

        if has_rows(name) or has_room(size):
            self.table = picture_table(name, len(entries), view, self.threads, files)
            self._table_rows = self._position
            for sample in self._stored[self.table["aspect"] == 0, None]:
                self._decode(sample, self._fetch([sample]))  # which notes the cause

    def shuffle(self, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Order runs from all shards at random, then shuffle by window. That mixes sorted shards too."""
        stored = ids[np.argsort(self._position[ids], kind="stable")]
        runs = np.split(stored, range(_RUN, len(ids), _RUN))
        mixed = np.concatenate([runs[index] for index in rng.permutation(len(runs))])
        windows = np.split(mixed, range(_WINDOW, len(ids), _WINDOW))
        return np.concatenate([rng.permutation(window) for window in windows])

    def read(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
        return self._stream(batches) if self.table is None else super().read(batches)

    def _stream(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
        step = max(1, _WINDOW // len(batches[0]))
        windows = [batches[start : start + step] for start in range(0, len(batches), step)]
        with ThreadPoolExecutor(1) as ahead, ThreadPoolExecutor(self.threads) as decoders:
            coming = ahead.submit(self._fetch, windows[0])
            for index, window in enumerate(windows):
                contents = coming.result()
                if index + 1 < len(windows):
                    coming = ahead.submit(self._fetch, windows[index + 1])
                for ids in window:
                    parts = np.array_split(ids, self.threads)
                    decoded = decoders.map(self._decode, parts, itertools.repeat(contents))
                    good = [sample for part in decoded for sample in part]
                    yield Pixels(*(np.array([sample[column] for sample in good]) for column in range(3)))

    def _fetch(self, window: Sequence[np.ndarray]) -> dict[int, bytes]:
        return fetch_samples({sample: self.split.entry(sample) for sample in np.concatenate(window).tolist()})

    def _decode(self, ids: np.ndarray, contents: dict[int, bytes]) -> list[tuple[int, np.ndarray, float]]:
        view = self.split.view
        good = []
        for sample in ids.tolist():
            try:
                good.append((sample, *decode_to_view(contents[sample], view)))
            except UnreadableError as error:
                self.unreadable[self.split.entry(sample).name] = str(error)
        return good
