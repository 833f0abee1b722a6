"""Small pictures of validation images, where the sweep's data is still at hand."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from thawtune.search.setup.resume import reopen_data
from thawtune.search.store.records import SweepRecord
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.data.decode.image import UnreadableError, thumbnail_address
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.data.sources.listing import Entry


class Thumbnails:
    def __init__(self, folder: RunFolder, record: SweepRecord) -> None:
        self._folder = folder
        self._record = record

    @functools.cached_property
    def _source(self) -> tuple[Split, Callable[[Entry], bytes]]:
        """Refused if any image or label has changed, as an id might then stand for another picture."""
        catalog = reopen_data(self._folder, self._record, decodes=False)[2]
        return catalog.splits["val"], file_reader(catalog.reader)

    def content(self, sample: int) -> bytes:
        split, read = self._source
        return read(split.entry(sample))

    def _one(self, sample: int) -> dict[str, str]:
        split, read = self._source
        entry = split.entry(sample)
        return {"src": thumbnail_address(read(entry), self._record.decoding), "name": entry.name}

    def part(self, samples: Iterable[int]) -> dict[str, Any]:
        found = {}
        try:
            for sample in samples:
                with contextlib.suppress(UnreadableError):
                    found[sample] = self._one(sample)
        except (ThawtuneError, OSError) as error:
            cause = str(error).removeprefix("data.path: ").partition(". ")[0].rstrip(".")
            return {"by_id": {}, "note": f"The images are not available: {cause}."}
        return {"by_id": found, "note": ""}
