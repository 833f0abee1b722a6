"""Entries as columns of NumPy arrays, which all workers of a node map from Ray's object store."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.problems.named_values import NamedValues

_ERRORS = "surrogatepass"  # a file's name need not be valid UTF-8


class _TextColumn:
    def __init__(self, texts: Iterable[str]) -> None:
        encoded = [text.encode(errors=_ERRORS) for text in texts]
        self._bytes = np.frombuffer(b"".join(encoded), np.uint8)
        self._starts = np.cumsum([0, *map(len, encoded)])

    def __getitem__(self, row: int) -> str:
        return self._bytes[self._starts[row] : self._starts[row + 1]].tobytes().decode(errors=_ERRORS)


class EntryTable(Sequence[Entry]):
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._locations = _TextColumn(entry.location for entry in entries)
        self._labels = _TextColumn(entry.label for entry in entries)
        self._splits = _TextColumn(entry.split for entry in entries)
        self._groups = _TextColumn(entry.group for entry in entries)
        self._members = _TextColumn(entry.member for entry in entries)
        self._digests = _TextColumn(entry.digest for entry in entries)
        self._offsets = np.array([entry.offset for entry in entries], np.int64)
        self._sizes = np.array([entry.size for entry in entries], np.int64)
        self._has_named_values = np.array([isinstance(entry.label, NamedValues) for entry in entries], bool)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, place: Any) -> Any:
        row = range(len(self))[place]
        if isinstance(row, range):
            return [self[one] for one in row]
        label = self._labels[row]
        return Entry(
            self._locations[row],
            NamedValues(label) if self._has_named_values[row] else label,
            self._splits[row],
            self._groups[row],
            self._members[row],
            int(self._offsets[row]),
            int(self._sizes[row]),
            self._digests[row],
        )
