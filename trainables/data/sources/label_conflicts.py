"""Compares the classes that folders give with the label files around them."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns, vocabulary
from thawtune.trainables.data.sources.cells import whole
from thawtune.trainables.data.sources.label_files import LabelFile

KEEP_FOLDERS = "To take the classes from the folders, set data.class_level: 1."
_STRAYS = 0.05  # the share of the rows that may differ from their folders, in a file that agrees with them
# A file's labels are related to the folders if this share of its rows have their folder's commonest label.
_FOLLOWS_FOLDERS = 0.8
# At most this many files with the same name are compared.
_NAMESAKES = 20


class _Comparison:
    """How one column of a file relates to the folders of its rows' images."""

    def __init__(self, homes: Sequence[str | None], cells: Sequence[str]) -> None:
        self._pairs = Counter(
            (home.casefold(), normalize_unicode(whole(cell)).casefold())
            for home, cell in zip(homes, cells, strict=True)
            if home is not None
        )
        rarest_first = list(reversed(self._pairs.most_common()))
        self._label_of = {folder: label for (folder, label), _ in rarest_first}
        self._folder_of = {label: folder for (folder, label), _ in rarest_first}

    @property
    def strays(self) -> int:
        """The number of rows that do not just give their folder's class, under its name or another."""
        matching = 0
        for folder, label in self._label_of.items():
            is_swapped = label != folder and label in self._label_of and not label.isdecimal()
            if self._folder_of[label] == folder and not is_swapped:
                matching += self._pairs[folder, label]
        return self._pairs.total() - matching

    @property
    def agrees(self) -> bool:
        return bool(self._pairs) and self.strays <= _STRAYS * self._pairs.total()

    @property
    def has_classes(self) -> bool:
        return len(self._folder_of) > 1

    @property
    def is_unrelated(self) -> bool:
        """Whether the labels share no name with the folders, and the folders do not tell them."""
        following = sum(self._pairs[pair] for pair in self._label_of.items())
        shares_names = any(label in self._label_of for label in self._folder_of if not label.isdecimal())
        return not shares_names and following < _FOLLOWS_FOLDERS * self._pairs.total()


def _homes(file: LabelFile, classes: Mapping[str, str]) -> list[str | None]:
    """Return the class folder of each row's image, where that is certain."""
    homes = []
    for images in file.images:
        found = {classes[path] for path in images[:_NAMESAKES]}
        homes.append(found.pop() if len(found) == 1 and len(images) <= _NAMESAKES else None)
    return homes


def _states_labels(file: LabelFile, data: Data) -> bool:
    """Return whether the file itself says that a column is the label, as opposed to our guess."""
    if file.table.kind == "list" and vocabulary.is_named_as_other(file.table.path):
        return False
    return file.labels is not None and bool(columns.named(file.table.header, "label", data))


def _replaces_folders(
    file: LabelFile, classes: Mapping[str, str], field: str, data: Data, warnings: list[str]
) -> bool:
    table = file.table
    homes = _homes(file, classes)
    choice = f"To use its labels, set {field} to that file. {KEEP_FOLDERS}"
    states_labels = _states_labels(file, data)
    labels = None if file.labels is None else _Comparison(homes, file.labels)
    if labels is not None and labels.agrees:
        if labels.strays:
            warnings.append(
                f"The classes are the folders, though {table.path} gives {labels.strays:,} of the images "
                f"another label. {choice}"
            )
        return False
    named = columns.named(table.header, "label", data)
    others = named if states_labels else named or range(len(table.header))
    comparisons = [_Comparison(homes, table.column(place)) for place in others]
    if any(other.agrees and other.has_classes for other in comparisons):
        return False

    if file.error is not None and file.is_named_as_labels:
        raise file.error
    if labels is not None and labels.is_unrelated and states_labels and file.is_named_as_labels:
        return True
    if labels is not None:
        differs = labels.has_classes and (states_labels or file.is_named_as_labels)
    else:
        differs = bool(named) and all(other.has_classes for other in comparisons)
        # Beside class folders, a `metadata.csv` of numbers usually describes the images in another way.
        is_metadata = "metadata" in vocabulary.words(os.path.basename(table.path))
        differs |= file.has_values and file.is_named_as_labels and not is_metadata
    if differs:
        raise InputError(
            f"{field}: {table.path} gives the images other labels than their folders do. {choice}"
        )
    warnings.append(f"The classes are the folders, though {table.path} lists the images. {choice}")
    return False


def files_instead_of_folders(
    files: Sequence[LabelFile], classes: Mapping[str, str], field: str, data: Data, warnings: list[str]
) -> list[LabelFile]:
    """Return the files whose labels count, if the folders are no classes. Refuse data that could be either.

    `classes` has each image's folder.
    """
    labelled = [file for file in files if file.has_values or file.labels is not None or file.error]
    if labelled and (data.task in ("multilabel", "regression") or len(data.label_fields) > 1):
        return labelled  # as the user has said that there are no classes
    doubts: list[str] = []
    replacing = [file for file in files if _replaces_folders(file, classes, field, data, doubts)]
    if not replacing:
        warnings += doubts
        return []
    chosen = [file for file in files if file.is_named_as_labels and _states_labels(file, data)]
    labels = [label for file in chosen for label in file.labels or ()]
    has_most_images = 2 * len(labels) > len(classes)
    are_classes = 2 * len(set(labels)) <= len(labels)
    if not (has_most_images and are_classes):
        raise InputError(
            f"{field}: {first_few(file.table.path for file in chosen)} gives images other labels "
            f"than their folders do. To use its labels, set {field} to that file. {KEEP_FOLDERS}"
        )
    return chosen
