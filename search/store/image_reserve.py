"""The training images beyond a sweep's sample. They are checked and recorded when a trial needs them."""

from collections.abc import Callable

from thawtune.search.store.fingerprint_list import add_fingerprints
from thawtune.search.store.image_list import ImageList
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.added_images import hashed, with_added, with_more_images
from thawtune.trainables.data.catalog import Catalog, describe_skipped
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import Folder

# With this share of the wanted images, adding the rest is not worth another search for relatives.
_NEARLY_ENOUGH = 0.9


class ImageReserve:
    def __init__(
        self,
        catalog: Catalog,
        listing: Listing,
        data: Data,
        folder: Folder,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.catalog = catalog
        self._note = note
        self._listing = listing
        self._data = data
        self._folder = folder

    def restore(self) -> str | None:
        """Take the images that earlier drivers have added. If they have changed, return what differs."""
        stored = ImageList.read_added(self._folder)
        if stored is None:
            return None
        root = self._data.path
        entries = list(filter(stored.name_test(root), self._listing.reserve))
        parts = stored.parts(hashed(entries, self._listing, self._data).entries, root)
        if isinstance(parts, str):
            return parts
        self.catalog = with_added(self.catalog, parts.train)
        return None

    def provide(self, limit: int | None) -> int | None:
        """Add images for this `train_limit`, and return the limit that they allow."""
        if limit is None or not self._listing.reserve:
            return limit
        if self.catalog.checked_images < _NEARLY_ENOUGH * self.catalog.training_count(limit):
            known = self.catalog.skipped
            self.catalog, fingerprints = with_more_images(self.catalog, self._listing, self._data, limit)
            add_fingerprints(self._folder, fingerprints)
            if skipped := {name: why for name, why in self.catalog.skipped.items() if name not in known}:
                self._note(
                    f"Skipping {len(skipped):,} unreadable beyond the sample: {describe_skipped(skipped)}."
                )
            if self.catalog.added is not None:
                ImageList.of_added(self.catalog.added.entries, self._data.path).store_added(self._folder)
        return min(limit, self.catalog.checked_images)
