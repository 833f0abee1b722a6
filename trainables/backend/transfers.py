"""Moves tensors between the host and a GPU without making either wait for the other."""

import functools
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
_AHEAD = 2  # batches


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
