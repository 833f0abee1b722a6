"""Streams images from WebDataset shards, a window at a time."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from thawtune.trainables.data.listing import read_range
from thawtune.trainables.data.pictures import UnreadableError, viewed
from thawtune.trainables.data.split import Pixels, Reader, Split

_RUN = 16  # neighbours in a shard that are fetched with one read
_WINDOW = 2048  # samples that are shuffled together and held in memory, still encoded
_GAP = 2**16  # bytes that are cheaper to read over than to skip


class ShardReader(Reader):
    def __init__(self, split: Split, threads: int) -> None:
        super().__init__(split, threads)
        stored = sorted(range(len(split)), key=lambda i: (split.entry(i).location, split.entry(i).offset))
        self._position = np.argsort(stored)

    def shuffle(self, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Runs from all shards in random order, then shuffled by window, which mixes sorted shards too."""
        stored = ids[np.argsort(self._position[ids], kind="stable")]
        runs = np.split(stored, range(_RUN, len(ids), _RUN))
        mixed = np.concatenate([runs[index] for index in rng.permutation(len(runs))])
        windows = np.split(mixed, range(_WINDOW, len(ids), _WINDOW))
        return np.concatenate([rng.permutation(window) for window in windows])

    def read(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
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
        spans: list[list[int]] = []
        for sample in sorted(set(np.concatenate(window).tolist()), key=self._position.__getitem__):
            entry, last = self.split.entry(sample), self.split.entry(spans[-1][-1]) if spans else None
            near = last and last.location == entry.location and entry.offset - last.offset - last.size < _GAP
            if near and len(spans[-1]) < 16 * _RUN:
                spans[-1].append(sample)
            else:
                spans.append([sample])

        def fetch(span: list[int]) -> dict[int, bytes]:
            first, last = self.split.entry(span[0]), self.split.entry(span[-1])
            content = read_range(first.location, first.offset, last.offset + last.size - first.offset)
            starts = {sample: self.split.entry(sample).offset - first.offset for sample in span}
            return {i: content[start : start + self.split.entry(i).size] for i, start in starts.items()}

        with ThreadPoolExecutor(8) as pool:
            return {sample: content for part in pool.map(fetch, spans) for sample, content in part.items()}

    def _decode(self, ids: np.ndarray, contents: dict[int, bytes]) -> list[tuple[int, np.ndarray, float]]:
        view, good = self.split.view, []
        for sample in ids.tolist():
            try:
                good.append((sample, *viewed(contents[sample], view)))
            except UnreadableError as error:
                self.unreadable[self.split.entry(sample).name] = str(error)
        return good
