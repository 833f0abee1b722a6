"""The images that have shaped a model, as hashes, by which `evaluate` knows them again."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import xxhash

from thawtune.trainables.data.fingerprints import matches
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.io.formats import VERSIONS, read_safetensors
from thawtune.trainables.io.storage import Folder

SEEN_IMAGES = "seen_images.safetensors"


def short_hashes(digests: Iterable[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(digest.encode()) for digest in digests], np.uint64)


class SeenImages(NamedTuple):
    trained: np.ndarray
    validated: np.ndarray  # they chose the model, which has not trained on them
    related: np.ndarray  # copies or relatives of those that it learnt from
    # Of the pictures that it learnt from and of their relatives, in no order. Exports before 0.7 have none.
    fingerprints: np.ndarray = np.zeros(0, np.uint64)

    def with_copies(self, entries: Sequence[Entry], thumbnails: np.ndarray) -> "SeenImages":
        """Add to the relatives those entries that are other files of pictures that it learnt from."""
        hashes = short_hashes(entry.digest for entry in entries)
        others = np.flatnonzero(~np.isin(hashes, self.trained))
        if not len(others):
            return self
        copies = hashes[others[matches(thumbnails[others], self.fingerprints)]]
        return self._replace(related=np.union1d(self.related, copies))

    def has_learnt(self, entries: Sequence[Entry]) -> np.ndarray:
        """Return for each entry whether the model has learnt from it, or from another of its group."""
        hashes = short_hashes(entry.digest for entry in entries)
        is_learnt = np.isin(hashes, self.trained) | np.isin(hashes, self.related)
        groups = {entry.group for entry in itertools.compress(entries, is_learnt)} - {""}
        return is_learnt | np.array([entry.group in groups for entry in entries], bool)

    def write(self, folder: Folder) -> None:
        folder.write(SEEN_IMAGES, safetensors.numpy.save(self._asdict(), {"format": str(VERSIONS["export"])}))

    @classmethod
    def read(cls, folder: Folder) -> "SeenImages | None":
        """Earlier exports have none, and a user may delete it."""
        try:
            return cls(**safetensors.numpy.load(read_safetensors(folder, SEEN_IMAGES, "export")[0]))
        except FileNotFoundError:
            return None
