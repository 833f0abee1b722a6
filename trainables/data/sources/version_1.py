"""Lists data by the rules of version 1, for the run folders that began with them.

Those rules take folders and cells literally. They detect no layout, group or missing label.
"""

import os
from collections.abc import Sequence

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.cells import without_zero_decimals
from thawtune.trainables.data.sources.folders import exact_split_folders, list_classes
from thawtune.trainables.data.sources.image_paths import ImageFinder
from thawtune.trainables.data.sources.label_columns import read_labels
from thawtune.trainables.data.sources.labels import rename_labels
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.data.sources.table_files import read_table
from thawtune.trainables.data.sources.tables import declared_classes, distinct_entries, row_entries


def list_folders(root: str, field: str, data: Data) -> Listing:
    """List a folder whose outermost folders are the classes, or train/, val/ and test/."""
    listing = Listing("decoded")
    splits = exact_split_folders(root)
    for split, folder in splits.items():
        list_classes(folder, split, root, listing)
    if not listing.entries:
        raise InputError(f"{field}: {root} has no class folders with images. Put each class in its own.")
    return listing


class _LiteralFinder(ImageFinder):
    def find(self, cell: str, hints: Sequence[str]) -> str:
        return self.direct_path(cell)


def list_rows(path: str, data: Data) -> Listing:
    """List a table. If it has only one spare column, that is the label, whatever it is called."""
    table = read_table(path, data)
    places = columns.find_columns(table, data)
    spare = columns.spare_columns(table, places)
    if "label" not in places and len(spare) == 1:
        places["label"] = spare[0]
    cells = read_labels(table, places, data, []).texts
    labels = [normalize_unicode(without_zero_decimals(cell)) for cell in cells]
    entries = row_entries(table, places, labels, data, _LiteralFinder)
    return Listing("decoded", distinct_entries(table, places, entries), declared_classes(table, places))


def drop_reserved_members(listing: Listing) -> None:
    """Leave out the members of shards whose names begin with two underscores."""
    listing.entries = [e for e in listing.entries if not os.path.basename(e.member).startswith("__")]


def name_indexes(listing: Listing, classes: Sequence[str] | None) -> None:
    """Replace each label that is an index into `classes`, unless it is itself one of those names."""
    given = classes or ()
    names = {str(index): name for index, name in enumerate(given) if str(index) not in given}
    rename_labels(listing, names, classes)
