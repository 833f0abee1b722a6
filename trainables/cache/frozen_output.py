"""The output of a network's frozen front, computed once per machine and shared by its trials."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.plan import Stage, digest
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.cache.node_cache import shared_rows
from thawtune.trainables.data import augmentation
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.loader import ImageFeed, Inputs, to_device
from thawtune.trainables.io.tensor_files import tensors_digest
from thawtune.trainables.models.cutting import capture
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.models.starting import example_images
from thawtune.trainables.models.tracing import evaluating

_CHUNK = 32  # fixed, so that an image is always computed in the same company
_ALIGN = 64  # bytes; a row opens with this many, of which the first says whether the image was readable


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


def training_views(sweep: Sweep) -> int:
    """How many versions of a training image there are: 0 where they are endless."""
    return 0 if sweep.transform is not None else {"none": 1, "flip": 2, "standard": 0}[sweep.data.augment]


def stored_rows(sweep: Sweep, catalog: Catalog) -> int:
    return len(catalog.splits["train"]) * training_views(sweep) + len(catalog.splits["val"])


def choose_columns(
    model: nn.Module, info: ModelInfo, sweep: Sweep, catalog: Catalog, numerics: Numerics
) -> list[Column]:
    """The deepest cuts that fit the budget together, shallowest first."""
    if not (cuts := info.cuts) or not sweep.cache:
        return []
    with evaluating(model), numerics.autocast():
        inputs = capture(model, example_images(2, sweep.data.image_size).to(numerics.device), cuts)
    room = sweep.budgets.frozen_output / len(sweep.model) / stored_rows(sweep, catalog) - _ALIGN
    columns: list[Column] = []
    for cut, value in reversed(list(zip(cuts, inputs, strict=True))):
        order = (0, *sorted(range(1, value.dim()), key=value.stride().__getitem__, reverse=True))
        column = Column(cut, value.dtype, order, value.permute(order).shape[1:], tensors_digest({"": value}))
        room -= column.size
        if room < 0:
            break
        columns.insert(0, column)
    return columns


def frozen_depth(stage: Stage, layers: LayerMap) -> int:
    """How many layers, from the input, have not changed since the start."""
    if stage.training is None:
        return len(layers.layers)
    if stage.training.update_frozen_bn:
        return 0
    trainable = dict(stage.training.layers)
    return next((i for i, layer in enumerate(layers.layers) if layer.name in trainable), len(layers.layers))


def column_for(depth: int, columns: Sequence[Column]) -> Column | None:
    return next((column for column in reversed(columns) if column.cut.layers_before <= depth), None)


def columns_used(depths: Iterable[int] | None, columns: Sequence[Column]) -> list[Column]:
    used = columns if depths is None else {column_for(depth, columns) for depth in depths}
    return [column for column in columns if column in used]


class FrozenOutput:
    """One split's table. Every column comes from the same pass over the images, whichever are stored."""

    def __init__(
        self, model: nn.Module, feed: ImageFeed, views: int, used: list[Column], numerics: Numerics, key: str
    ) -> None:
        self._samples, self._views, self._device = len(feed.reader.split), views, numerics.device
        cuts = [column.cut for column in used]
        ends = np.cumsum([_ALIGN, *(column.size for column in used)]).tolist()
        self._bytes = {column: slice(ends[i], ends[i + 1]) for i, column in enumerate(used)}

        def compute(start: int, stop: int) -> np.ndarray:
            rows = np.zeros((stop - start, ends[-1]), np.uint8)
            first = start // views
            ((ids, images),) = feed([np.arange(first, stop // views)], None)
            for view in range(views if len(ids) else 0):
                places = (ids - first) * views + view
                with evaluating(model), numerics.autocast():
                    inputs = capture(model, images.flip(3) if view else images, cuts)
                rows[places, 0] = 1
                for column, value in zip(used, inputs, strict=True):
                    flat = value.permute(column.order).reshape(len(ids), -1).to("cpu", column.dtype)
                    rows[places, self._bytes[column]] = flat.contiguous().view(torch.uint8).numpy()
            return rows

        layout = [(column.cut.module, column.probe) for column in used]
        source = (type(feed.reader).__name__, feed.reader.split.key)
        name = f"frozen-{digest(key, numerics.key, source, views, layout)}"
        self._table = shared_rows(name, self._samples * views, ends[-1], _CHUNK * views, compute)
        for sample in np.flatnonzero(self._table[::views, 0] == 0):
            feed.reader.unreadable.setdefault(feed.reader.split.entry(sample).name, "it cannot be decoded")

    def feed(self, at: Column, batches: Sequence[np.ndarray], draws: np.ndarray | None) -> Iterator[Inputs]:
        back = np.argsort(at.order).tolist()
        for ids in batches:
            rows = ids * self._views
            if draws is not None and self._views == 2:
                rows = rows + augmentation.is_flipped(draws[ids])
            readable = self._table[rows, 0] == 1
            content = torch.from_numpy(np.ascontiguousarray(self._table[rows[readable], self._bytes[at]]))
            values = content.view(at.dtype).view(len(content), *at.shape)
            yield ids[readable], to_device(values, self._device).permute(back)
