"""The default reader: images are decoded once per machine into a memory-mapped file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import PIL
import xxhash

from thawtune.spaces.errors import StorageError
from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import UnreadableError, View, decode_to_view
from thawtune.trainables.data.loaders.split import Pixels, Reader, Split
from thawtune.trainables.data.sources.listing import Entry, ProgressTicker
from thawtune.trainables.io.node_cache import has_room, has_rows, shared_rows

T = TypeVar("T")
_CHUNK_BYTES = 2**24
_MAX_IN_MEMORY = 10**9  # bytes


def _content(entry: Entry) -> bytes:
    try:
        content = entry.read()
    except (UnreadableError, FileNotFoundError) as error:
        raise StorageError(f"{entry.name} was listed but cannot be read here: {error}.") from None
    if xxhash.xxh3_128_hexdigest(content) != entry.digest:
        raise StorageError(f"{entry.name} differs from the file that the sweep started with.")
    return content


def picture_table(
    name: str, count: int, view: View, threads: int, files: Callable[[int, int], Callable[[int], bytes]]
) -> np.ndarray:
    """Return a row of `pixels` and `aspect` for each image. An aspect of 0 marks one that does not decode.

    `files(start, stop)` gives the way to the file of each of those rows. `name` stands for all the files.
    The table is kept in the node cache. If that has no room, a small one is held in memory.
    """
    row = np.dtype([("pixels", np.uint8, (view.side, view.side, 3)), ("aspect", np.float32)])
    ticker = ProgressTicker("Decoding images", count)

    def compute(start: int, stop: int) -> np.ndarray:
        rows = np.zeros(stop - start, row)
        content = files(start, stop)

        def fill(first: int) -> None:
            for index in range(first, stop - start, threads):
                try:
                    rows[index] = decode_to_view(content(start + index), view)
                except UnreadableError:
                    continue

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, range(threads)))
        ticker.at(stop)
        return rows.view(np.uint8)

    chunk = min(512, max(1, _CHUNK_BYTES // row.itemsize))
    size = count * row.itemsize
    if size > _MAX_IN_MEMORY or has_room(size) or has_rows(name):
        try:
            return shared_rows(name, count, row.itemsize, chunk, compute).view(row)[:, 0]
        except StorageError:  # if an image is the cause, reading it again says so
            if size > _MAX_IN_MEMORY:
                raise
    table = np.empty(count, row)
    for start in range(0, count, chunk):
        table[start : start + chunk] = compute(start, min(count, start + chunk)).view(row)
    return table


def _table_name(entries: Sequence[Entry], view: View) -> str:
    return f"images-{digest([entry.digest for entry in entries], view.key, PIL.__version__)}"


def can_cache(entries: Sequence[Entry], view: View) -> bool:
    """Return whether the node cache has these images decoded, or has room for them."""
    return has_room(3 * len(entries) * view.side**2) or has_rows(_table_name(entries, view))


def decoded_table(entries: Sequence[Entry], view: View, threads: int) -> np.ndarray:
    name = _table_name(entries, view)
    return picture_table(name, len(entries), view, threads, lambda *_: lambda row: _content(entries[row]))


def undecodable(entries: Sequence[Entry], view: View, table: np.ndarray) -> dict[int, str]:
    """Return why each entry that does not decode fails, by its position."""
    reasons = {}
    for index in np.flatnonzero(table["aspect"] == 0).tolist():
        reasons[index] = "it cannot be decoded"
        try:
            decode_to_view(_content(entries[index]), view)
        except UnreadableError as error:
            reasons[index] = str(error)
    return reasons


def one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield each item only after the next has been drawn, so that work on that has begun."""
    held: list[T] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


class FileReader(Reader):
    """Decodes each image when it is asked for."""

    def _file(self, entry: Entry) -> bytes:
        return entry.read()

    def _one(self, sample: int) -> tuple[int, np.ndarray, float] | None:
        entry = self.split.entry(sample)
        try:
            return (sample, *decode_to_view(self._file(entry), self.split.view))
        except UnreadableError as error:
            self.unreadable[entry.name] = str(error)
            return None

    def read(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
        if self.table is not None:
            yield from super().read(batches)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            for decoded in one_ahead(pool.map(self._one, ids.tolist()) for ids in batches):
                good = list(filter(None, decoded))
                ids = np.array([sample for sample, _, _ in good], np.int64)
                images = np.array([pixels for _, pixels, _ in good])
                yield Pixels(ids, images, np.array([aspect for _, _, aspect in good], np.float32))


class DecodedReader(FileReader):
    """Decodes the images into the node cache if it has room. The pixels are the same without."""

    def __init__(self, split: Split, threads: int, streams: bool = False) -> None:
        super().__init__(split, threads)
        if not streams and can_cache(split.entries, split.view):
            self.table = decoded_table(split.entries, split.view, threads)

    def _file(self, entry: Entry) -> bytes:
        return _content(entry)
