"""The training and the validation images as one split, for a refit. Each keeps its own reader and caches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from thawtune.trainables.data.loaders.loader import Feed, Inputs
from thawtune.trainables.data.loaders.split import Reader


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
