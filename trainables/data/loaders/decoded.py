"""The default reader: images are decoded once per machine into a memory-mapped file."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL
import xxhash

from thawtune.spaces.errors import StorageError
from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import UnreadableError, View, decode_to_view
from thawtune.trainables.data.loaders.split import Reader, Split
from thawtune.trainables.data.sources.listing import Entry, ProgressTicker
from thawtune.trainables.io.node_cache import shared_rows

_CHUNK_BYTES = 2**24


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
    return shared_rows(name, count, row.itemsize, chunk, compute).view(row)[:, 0]


def decoded_table(entries: list[Entry], view: View, threads: int) -> np.ndarray:
    name = f"images-{digest([entry.digest for entry in entries], view.key, PIL.__version__)}"
    return picture_table(name, len(entries), view, threads, lambda *_: lambda row: _content(entries[row]))


def undecodable(entries: list[Entry], view: View, table: np.ndarray) -> dict[int, str]:
    """Return why each entry that does not decode fails, by its position."""
    reasons = {}
    for index in np.flatnonzero(table["aspect"] == 0):
        reasons[int(index)] = "it cannot be decoded"
        try:
            decode_to_view(_content(entries[index]), view)
        except UnreadableError as error:
            reasons[int(index)] = str(error)
    return reasons


class DecodedReader(Reader):
    def __init__(self, split: Split, threads: int) -> None:
        super().__init__(split, threads)
        self.table = decoded_table(split.entries, split.view, threads)
