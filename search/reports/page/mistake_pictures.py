"""Pictures of validation images, where the sweep's data is still at hand."""

import functools
from collections.abc import Callable
from typing import Any

from thawtune.search.analysis.sweep_images import SweepImages
from thawtune.search.reports.page.held_pictures import picture_addresses, side_within
from thawtune.search.store.records import SweepRecord
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.data.decode.image import jpeg_bytes, thumbnail
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.data.sources.listing import Entry

_MAX_HELD = 2000  # pictures in a report
# All the pictures of a report together have at most this many pixels.
_HELD_PIXELS = 40_000_000
SERVED_SIDES = {"small": 240, "large": 1280}


class MistakePictures:
    """Data in which anything has changed is refused, as an id might then stand for another picture."""

    def __init__(self, folder: RunFolder, record: SweepRecord, is_served: bool) -> None:
        """A page that `is_served` asks for each picture as it shows it. Any other holds them."""
        self._images = SweepImages(folder, record)
        self._record = record
        self._is_served = is_served
        self.held_files: set[str] = set()  # those whose pictures or names it has given out to be held

    def _entry(self, sample: int) -> Entry:
        return self._images.catalog.splits["val"].entry(sample)

    @functools.cached_property
    def _read(self) -> Callable[[Entry], bytes]:
        """It keeps a pack's index, which would else be read again for each picture."""
        return file_reader(self._images.catalog.reader)

    def content(self, sample: int) -> bytes:
        return self._read(self._entry(sample))

    def jpeg(self, sample: int, side: int) -> bytes:
        return jpeg_bytes(thumbnail(self.content(sample), self._record.decoding, side))

    def _served(self, samples: list[int]) -> list[dict[str, str]]:
        places = (f"pictures/{self._record.id}/{sample}" for sample in samples)
        return [{"src": f"{place}/small", "large": f"{place}/large"} for place in places]

    def _held(self, samples: list[int]) -> list[dict[str, str]]:
        self.held_files.update(self._entry(sample).location for sample in samples)
        entries = list(map(self._entry, samples[:_MAX_HELD]))
        side = side_within(_HELD_PIXELS, len(entries))
        addresses = picture_addresses(self._images.catalog.reader, entries, self._record.decoding, side)
        addresses += [None] * (len(samples) - len(entries))
        return [{"src": address} if address else {} for address in addresses]

    def part(self, samples: list[int]) -> dict[str, Any]:
        """Return the name of each sample, with its picture. The most important samples come first."""
        if not samples:
            return {"by_id": {}, "note": ""}
        try:
            sources = self._served(samples) if self._is_served else self._held(samples)
            names = [self._entry(sample).shown for sample in samples]
        except (ThawtuneError, OSError) as error:
            cause = str(error).removeprefix("data.path: ").partition(". ")[0].rstrip(".")
            return {"by_id": {}, "note": f"The images are not available: {cause}."}
        by_id = {
            sample: source | {"name": name}
            for sample, source, name in zip(samples, sources, names, strict=True)
        }
        note = ""
        if len(samples) > _MAX_HELD and not self._is_served:
            note = f"A report holds {_MAX_HELD:,} pictures. `thawtune dashboard` shows all."
        return {"by_id": by_id, "note": note}
