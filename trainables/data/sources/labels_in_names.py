"""Reads labels from file names such as `cat.0.jpg` and `great_pyrenees_12.jpg`."""

import os
import re
from collections import Counter

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.trainables.data.sources import folders, vocabulary
from thawtune.trainables.data.sources.labels import check_spellings
from thawtune.trainables.data.sources.listing import Entry, Listing

# Words without digits, and then a number. `P12_3` is more likely a patient and a slice.
_NAME = re.compile(r"([^\W\d_]\D*?)[ ._#(-]*\d+\)?")
# What cameras, phones and scripts call their files.
_NO_LABELS = {
    *("dsc", "dscf", "dscn", "dji", "gopr", "pxl", "pict", "imgp", "cimg", "sam", "mvimg", "p", "wa"),
    *("photo", "picture", "pic", "frame", "scan", "screenshot", "capture", "file", "sample", "tile", "copy"),
    *vocabulary.ORIGINS,
}
# At least this share of the files must have a class in their name.
_MOST = 0.9


def _label(path: str) -> str | None:
    stem = normalize_unicode(os.path.splitext(os.path.basename(path))[0])
    found = _NAME.fullmatch(stem)
    if found is None or vocabulary.names_no_class(found[1]):
        return None
    return None if _NO_LABELS.issuperset(vocabulary.words(found[1])) else found[1]


def list_by_names(folder: str, split: str, classes: set[str] | None) -> Listing | None:
    """Return None unless the names have labels. A split after the first must keep to its `classes`."""
    labels = {path: _label(path) for path in folders.walk(folder) if folders.is_image_name(path)}
    counts = Counter(label for label in labels.values() if label is not None)
    if classes is None:
        classes = {label for label, count in counts.items() if count > 1}
    if len(classes) < 2 or sum(counts[label] for label in classes) < _MOST * len(labels):
        return None
    if odd := [path for path, label in labels.items() if label is None]:
        raise InputError(
            f"{folder}: the file names have labels such as '{min(classes)}', but not {first_few(odd, 3)}. "
            "Rename or remove those, or list the labels in a table."
        )
    check_spellings(folder, set(counts))
    entries = [Entry(path, label, split) for path, label in labels.items() if label is not None]
    note = f"The labels are read from the file names: {first_few(sorted(classes))}."
    return Listing(
        "decoded", entries, warnings=[note], label_sources=["the file names"], has_class_names=True
    )
