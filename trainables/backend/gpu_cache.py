"""Keeps small tables in GPU memory. They hold the same bytes as on the host."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

from thawtune.trainables.backend.transfers import to_device

_CHUNK_BYTES = 2**26  # that are read into the host's memory at a time


class GpuCache:
    def __init__(self, device: str, capacity: int) -> None:
        self._device = device
        self._capacity = capacity
        self._tables: dict[Hashable, torch.Tensor] = {}  # the longest unused first

    def table(self, key: Hashable, parts: Sequence[np.ndarray]) -> torch.Tensor | None:
        """Return the uint8 rows of all `parts` as one table, or None if they need over half of the cache."""
        table = self._tables.pop(key, None)
        if table is None:
            size = sum(part.nbytes for part in parts)
            if 2 * size > self._capacity:
                return None
            while size + sum(held.numel() for held in self._tables.values()) > self._capacity:
                del self._tables[next(iter(self._tables))]
            table = self._uploaded(parts)
        self._tables[key] = table
        return table

    def _uploaded(self, parts: Sequence[np.ndarray]) -> torch.Tensor:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        table = torch.empty(shape, dtype=torch.uint8, device=self._device)
        row = 0
        for part in parts:
            for chunk in np.array_split(part, 1 + part.nbytes // _CHUNK_BYTES):
                table[row : row + len(chunk)].copy_(torch.from_numpy(chunk.copy()))
                row += len(chunk)
        return table

    def rows(self, table: torch.Tensor, positions: np.ndarray) -> torch.Tensor:
        """Return a copy of these rows."""
        return table.index_select(0, to_device(torch.from_numpy(positions), self._device))

    def disable(self) -> None:
        """Free the cache and never use it again, because training needs the memory."""
        self._capacity = 0
        self._tables = {}
