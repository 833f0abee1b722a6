"""The output of a network's frozen front, computed once per machine and shared by its trials."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from thawtune.spaces.layers import Cut
from thawtune.spaces.plan import digest
from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.backend.transfers import GpuCache, prefetched
from thawtune.trainables.cache.cache_budget import ROW_HEADER, fitting
from thawtune.trainables.data.loaders import augmentation
from thawtune.trainables.data.loaders.loader import Feed, ImageFeed, Inputs
from thawtune.trainables.io.node_cache import has_rows, shared_rows
from thawtune.trainables.io.tensor_files import tensors_digest
from thawtune.trainables.models.cut_points import capture
from thawtune.trainables.models.forward_trace import evaluating, example_images

# The batch size, unless memory ran out. It is fixed so that an image is always computed in the same batch.
_CHUNK = 32


@dataclass(frozen=True)
class Column:
    """How one image's input at a cut is stored."""

    cut: Cut
    dtype: torch.dtype
    order: tuple[int, ...]  # the dimensions as they lie in memory
    shape: tuple[int, ...]  # in that order, without the batch
    probe: str  # a hash of the input at this cut for a fixed image

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def choose_columns(
    model: nn.Module, cuts: Sequence[Cut], image_size: int, numerics: Numerics, budget: int, rows: int
) -> list[Column]:
    """Return the deepest cuts that fit the budget together, shallowest first."""
    if not cuts:
        return []
    with evaluating(model), numerics.autocast():
        inputs = capture(model, example_images(2, image_size).to(numerics.device), cuts)
    columns: list[Column] = []
    for cut, value in zip(cuts, inputs, strict=True):
        order = (0, *sorted(range(1, value.dim()), key=value.stride().__getitem__, reverse=True))
        columns.append(
            Column(cut, value.dtype, order, value.permute(order).shape[1:], tensors_digest({"": value}))
        )
    return columns[len(columns) - fitting([column.size for column in columns], budget, rows) :]


def column_for(depth: int, columns: Sequence[Column]) -> Column | None:
    return next((column for column in reversed(columns) if column.cut.layers_before <= depth), None)


def columns_used(depths: Iterable[int] | None, columns: Sequence[Column]) -> list[Column]:
    used = columns if depths is None else {column_for(depth, columns) for depth in depths}
    return [column for column in columns if column in used]


class FrozenOutput:
    """One split's table, of its images or of their mirror images.

    Every column comes from the same pass over the images, whichever are stored.
    """

    def __init__(
        self,
        model: nn.Module,
        feed: ImageFeed,
        mirrored: bool,
        used: list[Column],
        numerics: Numerics,
        key: str,
        microbatch: int | None = None,
    ) -> None:
        chunk = min(_CHUNK, microbatch or _CHUNK)
        cuts = [column.cut for column in used]
        ends = np.cumsum([ROW_HEADER, *(column.size for column in used)]).tolist()
        self.bytes = {column: slice(ends[i], ends[i + 1]) for i, column in enumerate(used)}

        def compute(start: int, stop: int) -> np.ndarray:
            rows = np.zeros((stop - start, ends[-1]), np.uint8)
            ((ids, images),) = feed([np.arange(start, stop)], None)
            if len(ids):
                with evaluating(model), numerics.autocast():
                    inputs = capture(model, images.flip(3) if mirrored else images, cuts)
                rows[ids - start, 0] = 1
                for column, value in zip(used, inputs, strict=True):
                    flat = value.permute(column.order).reshape(len(ids), -1).to("cpu", column.dtype)
                    rows[ids - start, self.bytes[column]] = flat.contiguous().view(torch.uint8).numpy()
            return rows

        layout = [(column.cut.module, column.probe) for column in used]
        source = (type(feed.reader).__name__, feed.reader.split.key)
        colours = (feed.mean, feed.std, feed.bgr)
        name = f"frozen-{digest(key, numerics.key, source, colours, mirrored, layout, chunk)}"
        if torch.get_num_threads() != numerics.threads and not has_rows(name):
            name += f"-{torch.get_num_threads()}"  # a refit's many threads may round otherwise
        self.rows = shared_rows(name, len(feed.reader.split), ends[-1], chunk, compute)
        for sample in np.flatnonzero(self.rows[:, 0] == 0):
            feed.reader.unreadable.setdefault(feed.reader.split.entry(sample).name, "it cannot be decoded")


def frozen_feed(tables: Sequence[FrozenOutput], at: Column, device: str, gpu_cache: GpuCache | None) -> Feed:
    """Return a feed of cached output. With random flips, a second table holds the flipped images."""
    plain = tables[0]
    back = np.argsort(at.order).tolist()
    parts = [table.rows[:, plain.bytes[at]] for table in tables]

    def chosen(ids: np.ndarray, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the readable ids, and the table of each."""
        ids = ids[plain.rows[ids, 0] == 1]
        is_flipped = np.zeros(len(ids), bool) if draws is None else augmentation.is_flipped(draws[ids])
        return ids, is_flipped * (len(tables) - 1)

    def gathered(ids: np.ndarray, views: np.ndarray) -> Inputs:
        content = np.empty((len(ids), at.size), np.uint8)
        for row, sample, view in zip(content, ids.tolist(), views.tolist(), strict=True):
            row[:] = parts[view][sample]
        return ids, torch.from_numpy(content)

    def feed(batches: Sequence[np.ndarray], draws: np.ndarray | None) -> Iterator[Inputs]:
        wanted = (chosen(ids, draws) for ids in batches)
        contents: Iterator[Inputs]
        if gpu_cache is not None and (held := gpu_cache.table((*tables, at), parts)) is not None:
            contents = ((ids, gpu_cache.rows(held, ids + views * len(plain.rows))) for ids, views in wanted)
        else:
            contents = prefetched(itertools.starmap(gathered, wanted), device)
        for ids, content in contents:
            yield ids, content.view(at.dtype).view(len(ids), *at.shape).permute(back)

    return feed
