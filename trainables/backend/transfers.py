"""Moves tensors between the host and a GPU without making either wait, and keeps small tables on the GPU."""

import functools
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

T = TypeVar("T")
_AHEAD = 2  # batches
# This many bytes are read into the host's memory at a time.
_CHUNK_BYTES = 2**26


def to_device(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """Copy a tensor to the device without waiting for the GPU's queued work, as a plain copy would."""
    return tensor if device == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def to_host(tensors: Mapping[str, torch.Tensor], copy: bool = False) -> dict[str, torch.Tensor]:
    """Copy tensors to the host with a single wait. With `copy`, host tensors are copied too."""
    moved = {name: t.to("cpu", non_blocking=t.is_cuda, copy=copy) for name, t in tensors.items()}
    for device in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.synchronize(device)
    return moved


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items while another thread produces the next ones. They must not use a global generator."""
    with ThreadPoolExecutor(1) as thread:
        futures = deque(thread.submit(lambda: next(items, None)) for _ in range(_AHEAD))
        while (item := futures.popleft().result()) is not None:
            futures.append(thread.submit(lambda: next(items, None)))
            yield item


@functools.cache
def _copy_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # just one, since each has a pool of memory to itself


def prefetched(batches: Iterator[tuple[T, torch.Tensor]], device: str) -> Iterator[tuple[T, torch.Tensor]]:
    """Yield the batches on the device. A GPU receives the next ones while it computes."""
    if device == "cpu":
        yield from batches
        return
    copying = _copy_stream()

    def uploads() -> Iterator[tuple[T, torch.Tensor, torch.cuda.Event]]:
        for metadata, tensor in batches:
            with torch.cuda.stream(copying):
                tensor = to_device(tensor, device)
            yield metadata, tensor, copying.record_event()

    for metadata, tensor, copied in read_ahead(uploads()):
        computing = torch.cuda.current_stream()
        computing.wait_event(copied)
        tensor.record_stream(computing)  # or the next copy could be given its memory too soon
        yield metadata, tensor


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
