"""An epoch's batches: which samples, in what order, and as what tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from thawtune.spaces.augmentation import Augmentation
from thawtune.spaces.errors import InputError
from thawtune.trainables.backend.transfers import GpuCache, prefetched, read_ahead, to_device
from thawtune.trainables.data.loaders import augmentation
from thawtune.trainables.data.loaders.split import Reader
from thawtune.trainables.problems.problem import for_training

Batch = tuple[torch.Tensor, torch.Tensor]
Inputs = tuple[np.ndarray, torch.Tensor]  # a batch's readable ids, and what the network gets for them
# From batches of ids and the epoch's draws (None to score).
Feed = Callable[[Sequence[np.ndarray], np.ndarray | None], Iterator[Inputs]]
_Pictures = tuple[tuple[np.ndarray, np.ndarray], torch.Tensor]  # ids and aspects, and the pixels


@dataclass(frozen=True)
class ImageFeed:
    reader: Reader
    image_size: int
    augmentation: Augmentation
    mean: Sequence[float]
    std: Sequence[float]
    device: str
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None
    gpu_cache: GpuCache | None = None
    bgr: bool = False

    def __call__(self, batches: Sequence[np.ndarray], draws: np.ndarray | None) -> Iterator[Inputs]:
        on_host = draws is not None and self.transform is not None  # which may know no other device
        for (ids, aspects), images in self._pixels(batches, on_host):
            if not len(ids):
                yield ids, torch.empty(0, device=self.device)
                continue
            images = images if draws is None else self._augmented(images, draws[ids], aspects)
            images = to_device(images, self.device) if on_host else images
            yield ids, augmentation.normalise(images, self.mean, self.std, self.bgr)

    def _pixels(self, batches: Sequence[np.ndarray], on_host: bool) -> Iterator[_Pictures]:
        reader = self.reader
        gpu_cache = self.gpu_cache
        whole = None if reader.table is None or on_host else [reader.table["pixels"]]
        if gpu_cache is not None and whole and (table := gpu_cache.table(reader, whole)) is not None:
            found = map(reader.in_table, batches)
            return (((ids, aspects), gpu_cache.rows(table, rows)) for ids, rows, aspects in found)
        read = (((p.ids, p.aspects), torch.from_numpy(p.images)) for p in reader.read(batches))
        return read_ahead(read) if on_host and self.device != "cpu" else prefetched(read, self.device)

    def _augmented(self, images: torch.Tensor, drawn: np.ndarray, aspects: np.ndarray) -> torch.Tensor:
        images = augmentation.augmented(images, self.augmentation, drawn, aspects, self.image_size)
        if self.transform is not None:
            images = torch.stack([_transformed(self.transform, image) for image in images])
        return images


def _transformed(transform: Callable[[torch.Tensor], torch.Tensor], image: torch.Tensor) -> torch.Tensor:
    result = transform(image.float().round().to(torch.uint8).permute(2, 0, 1).contiguous())
    is_image = isinstance(result, torch.Tensor) and result.dim() == 3 and len(result) == 3
    if not is_image or (result.is_floating_point() and not -0.5 <= result.min() <= result.max() <= 1.5):
        raise InputError(
            "transform: it must return a tensor of 3 x height x width, as uint8 or as floats from 0 to 1. "
            "Leave out Normalize: thawtune normalises afterwards."
        )
    return result.permute(1, 2, 0) * (255.0 if result.is_floating_point() else 1.0)


def balanced_ids(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw as many ids as there are samples, equally many of each class, with as few repeats as possible."""
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    members = [ids for ids in members if len(ids)]
    shares = rng.permutation([len(part) for part in np.array_split(labels, len(members))])
    return np.concatenate([np.resize(rng.permutation(m), n) for m, n in zip(members, shares, strict=True)])


def batch_edges(samples: int, batch_size: int, ranks: int) -> list[int]:
    """Return where each later batch begins. A rest too small to give each rank two samples joins the last."""
    edges = list(range(batch_size, samples, batch_size))
    if edges and samples - edges[-1] < min(2 * ranks, batch_size):
        edges.pop()
    return edges


class Loader:
    """Yields this rank's share of each batch. `batch_size` counts the samples of all ranks."""

    def __init__(self, reader: Reader, feed: Feed, batch_size: int, rank: int = 0, ranks: int = 1) -> None:
        self.reader = reader
        self.feed = feed
        self.batch_size = max(batch_size, ranks)
        self._rank = rank
        self._ranks = ranks
        self._order = np.arange(len(reader.split))
        self.draws: np.ndarray | None = None
        self.ids = self._order[:0]  # of the batch that was yielded last

    def shuffle(self, seed: int, epoch: int, sampling: str = "natural") -> None:
        """Prepare a training epoch, with an order and an augmentation that follow from the arguments."""
        strata = self.reader.split.strata
        rng = np.random.default_rng([seed, epoch, 0])
        ids = balanced_ids(strata, rng) if sampling == "balanced" else np.arange(len(strata))
        self._order = self.reader.shuffle(ids, rng)
        self.draws = augmentation.draws(seed, epoch, len(strata))

    def __len__(self) -> int:
        return len(batch_edges(len(self._order), self.batch_size, self._ranks)) + 1

    def __iter__(self) -> Iterator[Batch]:
        batches = np.split(self._order, batch_edges(len(self._order), self.batch_size, self._ranks))
        for ids, inputs in self.feed([batch[self._rank :: self._ranks] for batch in batches], self.draws):
            if len(ids):
                self.ids = ids
                targets = for_training(self.reader.split.labels[ids])
                yield inputs, to_device(torch.from_numpy(targets), inputs.device.type)
            elif self._ranks > 1:  # skipping the batch would leave the other ranks waiting
                raise InputError("data: a worker's whole share of a batch is unreadable. Raise batch_size.")


def microbatches(batch: Batch, size: int | float) -> list[Batch]:
    """Split a batch for gradient accumulation, leaving no sample alone, which BatchNorm cannot train on."""
    edges = batch_edges(len(batch[1]), int(size), 1)
    return list(zip(batch[0].tensor_split(edges), batch[1].tensor_split(edges), strict=True))


class JoinedReader(Reader):
    """The ids of the second reader follow those of the first. It only orders them; `joined_feed` reads."""

    def __init__(self, first: Reader, second: Reader) -> None:
        super().__init__(first.split.followed_by(second.split), first.threads)
        self._first = first
        self._second = second

    def shuffle(self, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Merge the two readers' own orders at random."""
        offset = len(self._first.split)
        order = np.empty_like(ids)
        is_first = rng.permutation(ids < offset)
        order[is_first] = self._first.shuffle(ids[ids < offset], rng)
        order[~is_first] = self._second.shuffle(ids[ids >= offset] - offset, rng) + offset
        return order


def joined_feed(first: Feed, second: Feed, offset: int) -> Feed:
    """Join two feeds. `offset` is the number of samples in the first."""

    def feed(batches: Sequence[np.ndarray], draws: np.ndarray | None) -> Iterator[Inputs]:
        shares = [ids[ids < offset] for ids in batches], [ids[ids >= offset] - offset for ids in batches]
        streams = [
            part([ids for ids in own if len(ids)], None if draws is None else draws[start:])
            for part, own, start in zip((first, second), shares, (0, offset), strict=True)
        ]
        for both in zip(*shares, strict=True):
            read = [
                (start, *next(s))
                for s, ids, start in zip(streams, both, (0, offset), strict=True)
                if len(ids)
            ]
            read = [part for part in read if len(part[1])] or read
            yield np.concatenate([ids + start for start, ids, _ in read]), torch.cat([x for *_, x in read])

    return feed
