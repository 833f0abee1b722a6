"""A recorded sweep's images, read again for a model outside any trial."""

import functools
from collections.abc import Iterator

import numpy as np

from thawtune.search.setup.resume import reopen_data
from thawtune.search.store.records import SweepRecord
from thawtune.search.store.run_folder import RunFolder
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.loaders.single_pass import read_split


class SweepImages:
    def __init__(self, folder: RunFolder, record: SweepRecord) -> None:
        self._folder = folder
        self._record = record

    @functools.cached_property
    def catalog(self) -> Catalog:
        """It raises an InputError if the data is gone or has changed."""
        return reopen_data(self._folder, self._record, decodes=False)[2]

    def batches(self, split: str, limit: int, view: View) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the ids and the pixels of a stratified sample."""
        return read_split(self.catalog.reader, self.catalog.splits[split], limit, view)
