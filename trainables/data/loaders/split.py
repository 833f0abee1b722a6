"""One split of the data, and what any reader of its pixels offers."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.sources.entry_table import EntryTable
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.data.sources.sampling import in_proportion
from thawtune.trainables.problems.problem import Problem, for_training
from thawtune.trainables.problems.scores import Scores


def images_hash(entries: Iterable[Entry]) -> str:
    """Return a hash of a set of images. Their order does not matter."""
    return digest(sorted(entry.digest for entry in entries))


def group_numbers(groups: Iterable[str]) -> np.ndarray:
    """Number the groups in order of appearance. An image without one gets a number of its own."""
    numbers: dict[str | int, int] = {}
    found = [numbers.setdefault(group or place, len(numbers)) for place, group in enumerate(groups)]
    return np.array(found, dtype=np.int64)


def limited_ids(strata: np.ndarray, limit: int) -> np.ndarray:
    """Return the ids of the samples that `Split.part` takes."""
    order = np.random.default_rng(0).permutation(len(strata))
    by_stratum = order[np.argsort(strata[order], kind="stable")]
    return np.sort(in_proportion(strata, by_stratum)[0][:limit])


@dataclass(frozen=True)
class Split:
    """A sample's id is its position among the usable entries, which stand by stratum and then by name."""

    entries: Sequence[Entry]
    usable: np.ndarray  # for each id, its position in `entries`
    labels: np.ndarray  # for each id, its target
    strata: np.ndarray  # for each id, as `Problem.strata` gives it
    view: View
    weights: np.ndarray | None = None  # for each id, as `Scores` has them

    def __len__(self) -> int:
        return len(self.usable)

    def __getstate__(self) -> dict[str, Any]:
        """It travels to workers as arrays, so that none of them holds a copy."""
        entries = self.entries if isinstance(self.entries, EntryTable) else EntryTable(self.entries)
        return vars(self) | {"entries": entries}

    def entry(self, sample: int) -> Entry:
        return self.entries[self.usable[sample]]

    def take(self, ids: np.ndarray) -> "Split":
        entries = [self.entry(sample) for sample in ids]
        return replace(self.only(ids), entries=entries, usable=np.arange(len(ids)))

    def only(self, ids: np.ndarray) -> "Split":
        """Return these samples under new ids. The entries stay, and so does their table in the node cache."""
        weights = None if self.weights is None else self.weights[ids]
        return Split(self.entries, self.usable[ids], self.labels[ids], self.strata[ids], self.view, weights)

    def score(self, problem: Problem, ids: np.ndarray, outputs: np.ndarray) -> Scores:
        """Score a model's outputs for these samples."""
        scores = problem.score(ids, self.labels[ids], outputs)
        return scores if self.weights is None else replace(scores, weights=self.weights[ids])

    def part(self, limit: int | None) -> "Split":
        """Return so many samples, with the strata in proportion. A larger part holds every smaller one."""
        if limit is None or limit >= len(self):
            return self
        return self.take(limited_ids(self.strata, limit))

    def followed_by(self, other: "Split") -> "Split":
        """Join two splits. The other split's ids follow the ids of this split."""
        weights = None
        if self.weights is not None or other.weights is not None:
            parts = (np.ones(len(part)) if part.weights is None else part.weights for part in (self, other))
            weights = np.concatenate(list(parts))
        return Split(
            [*self.entries, *other.entries],
            np.concatenate([self.usable, other.usable + len(self.entries)]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.strata, other.strata]),
            self.view,
            weights,
        )

    @functools.cached_property
    def key(self) -> str:
        is_one_number = self.labels.ndim == 1
        labels = (
            self.labels.tolist()
            if is_one_number
            else xxhash.xxh3_128_hexdigest(for_training(self.labels).tobytes())
        )
        return digest([self.entries[i].digest for i in self.usable], labels, self.view.key)


class Pixels(NamedTuple):
    ids: np.ndarray
    images: np.ndarray  # uint8: sample, row, column, colour
    aspects: np.ndarray  # the true ratio of width to height of each


class Reader:
    """Only decodes. A reader may leave out a sample that it finds unreadable, noting it in `unreadable`."""

    def __init__(self, split: Split, threads: int) -> None:
        self.split = split
        self.threads = threads
        self.unreadable: dict[str, str] = {}
        # Where the pictures are decoded once for each machine: their table, and each sample's row in it.
        self.table: np.ndarray | None = None
        self._table_rows = split.usable

    def shuffle(self, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(ids)

    def in_table(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ids that are readable, with their rows and aspects."""
        assert self.table is not None
        aspects = self.table["aspect"][rows := self._table_rows[ids]]
        return ids[aspects > 0], rows[aspects > 0], aspects[aspects > 0]

    def read(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
        """Yield each batch's pixels from the table. A reader without a table overrides this."""
        assert self.table is not None
        for ids, rows, aspects in map(self.in_table, batches):
            yield Pixels(ids, self.table["pixels"][rows], aspects)
