"""Finds the files in and around a folder that label its images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns, folders, vocabulary
from thawtune.trainables.data.sources.cells import is_number
from thawtune.trainables.data.sources.label_columns import read_labels
from thawtune.trainables.data.sources.listing import NoLabelsError
from thawtune.trainables.data.sources.own_outputs import is_own_table
from thawtune.trainables.data.sources.review_file import is_review
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_files import LABEL_SUFFIXES, UNREAD_SUFFIXES, read_table
from thawtune.trainables.data.sources.table_formats.text import open_text

# At most this many files are opened although their names do not suggest labels.
_MAX_OTHER_FILES = 20
# This many rows are enough to show whether a file is worth reading whole.
_FIRST_ROWS = 200
_FIRST_CHARACTERS = 10**6
_BETWEEN_NAMES = re.compile(r"[\s\"'<>,;|/\\]+")
_ALWAYS_READ_BYTES = 20_000_000
_ALWAYS_READ_CELLS = 1_000_000
_ROWS_AN_IMAGE = 20
# A large file that is not named as labels is read only if it names an image within every so many characters.
_CHARACTERS_A_NAME = 1000
_COCO_KEY = re.compile(r'"(annotations|categories)"\s*:')
_TEXTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def _parts(path: str) -> list[str]:
    """Return a path's folders and its name, without an image's extension and in one letter case."""
    if folders.is_image_name(path):
        path = os.path.splitext(path)[0]
    return normalize_unicode(path).casefold().replace("\\", "/").split("/")


class ImageIndex:
    """Finds images by the ends of their paths."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_end = defaultdict(list)
        self.count = 0
        for path in paths:
            parts = _parts(path)
            for length in (1, 2, 3):
                self._by_end["/".join(parts[-length:])].append(path)
            self.count += 1

    def named_by(self, cell: str) -> list[str]:
        parts = _parts(cell)
        for length in (3, 2, 1):
            if found := self._by_end.get("/".join(parts[-length:])):
                return found
        return []


class LabelFile(NamedTuple):
    """A table that names the images."""

    table: Table
    images: list[list[str]]  # for each row, those that it may mean
    labels: list[str] | None  # for each row. None if the file has none, or they cannot be read
    has_values: bool = False  # in place of `labels`, it has a column for each tag or target
    error: InputError | None = None  # why its labels cannot be read, if it has any

    @property
    def is_named_as_labels(self) -> bool:
        return self.table.kind == "annotations" or vocabulary.is_named_as_labels(self.table.path)


def files_near(places: Iterable[str]) -> list[str]:
    """Return what is no image among the files in these folders, and in such subfolders as `annotations`."""
    paths = []
    for place in dict.fromkeys(places):
        for child in folders.other_children(place):
            if child.is_file():
                paths.append(child.path)
            elif child.is_dir() and vocabulary.holds_annotations(child.name):
                paths += folders.walk(child.path)
    return [path for path in paths if not folders.is_image_name(path)]


def may_hold_labels(path: str) -> bool:
    return path.lower().endswith(LABEL_SUFFIXES + UNREAD_SUFFIXES) and not vocabulary.is_prose(path)


def _candidates(paths: Iterable[str], index: ImageIndex, warnings: list[str]) -> list[str]:
    """Return the files that are worth opening. A file for each image counts as its folder, if it is XML."""
    paths = list(filter(may_hold_labels, dict.fromkeys(paths)))
    per_image = defaultdict(list)
    for path in paths:
        stem, suffix = os.path.splitext(path)
        if index.named_by(stem):
            per_image[suffix.lower()].append(path)
    candidates = []
    taken = set()
    for suffix, own in per_image.items():
        if len(own) < min(3, index.count):  # as with `train.txt` and a picture called `train.jpg`
            continue
        taken.update(own)
        folder = os.path.commonpath(list(map(os.path.dirname, own)))
        if suffix == ".xml":
            candidates.append(folder)
        else:
            warnings.append(f"Not read: the {suffix} file that {folder} has for each image.")
    rest = [path for path in paths if path not in taken]
    candidates += filter(vocabulary.is_named_as_labels, rest)
    return candidates + [path for path in rest if not vocabulary.is_named_as_labels(path)][:_MAX_OTHER_FILES]


def _image_column(table: Table, index: ImageIndex) -> int | None:
    def image_cells(place: int) -> int:
        cells = (cells[place] for _, cells in table.rows[:_FIRST_ROWS])
        return sum(folders.is_image_name(cell) + bool(index.named_by(cell)) for cell in cells)

    place = max(range(len(table.header)), key=image_cells)
    return place if image_cells(place) else None


def _label_file(table: Table, images: list[list[str]], data: Data) -> LabelFile:
    try:
        read = read_labels(table, columns.find_columns(table, data), data, [])
    except NoLabelsError:
        return LabelFile(table, images, None)
    except InputError as error:
        return LabelFile(table, images, None, error=error)
    return LabelFile(table, images, None if read.has_values else read.texts, read.has_values)


def _is_bulk_data(path: str) -> bool:
    """Return whether a large text has too little about images for a label file, as embeddings have."""
    if not path.lower().endswith(_TEXTS) or vocabulary.is_named_as_labels(path):
        return False
    if not os.path.isfile(path) or os.path.getsize(path) <= _ALWAYS_READ_BYTES:
        return False
    start = _start_of(path)
    return len(_image_names(start)) * _CHARACTERS_A_NAME < len(start) and _COCO_KEY.search(start) is None


def _read_on(start: Table, place: int, index: ImageIndex, data: Data, warnings: list[str]) -> Table | None:
    """Return the whole table, unless it is far longer than the images are many and may be about others."""
    path = start.path
    most = max(_ALWAYS_READ_CELLS // len(start.header), _ROWS_AN_IMAGE * index.count)
    table = read_table(path, data, most)
    if len(table.rows) != most:
        return table
    if vocabulary.is_named_as_labels(path) and any(map(index.named_by, table.column(place))):
        return read_table(path, data)
    warnings.append(
        f"Not read: {path} has over {most:,} rows, for {index.count:,} images. If it holds their labels, "
        "set data.path to it."
    )
    return None


def _read(path: str, index: ImageIndex, data: Data, warnings: list[str]) -> LabelFile | None:
    """Return None for a file that is about something else."""
    if _is_bulk_data(path):
        warnings.append(
            f"Not read: {path} has over {_ALWAYS_READ_BYTES:,} bytes, and neither its name nor its start "
            "says that it holds labels. If it does, set data.path to it."
        )
        return None
    table = read_table(path, data, _FIRST_ROWS)
    if is_own_table(table):
        warnings.append(
            f"Not read, as it looks as if thawtune has written it: {path}. To use it, name it as the data."
        )
        return None
    if is_review(table) and not vocabulary.is_named_as_labels(path):
        return None
    place = _image_column(table, index)
    if place is None:
        if any(map(index.named_by, _image_names(_start_of(path)))):
            raise InputError(f"{path}: it names the images, but in no column of their own. Save it as a CSV.")
        return None
    whole = _read_on(table, place, index, data, warnings) if len(table.rows) == _FIRST_ROWS else table
    return None if whole is None else _if_about_these(whole, place, index, data)


def _if_about_these(table: Table, place: int, index: ImageIndex, data: Data) -> LabelFile | None:
    """`place` is the table's column of images."""
    path = table.path
    folder = vocabulary.folders_around(path)[0]
    images = [index.named_by(os.path.join(folder, cell)) for cell in table.column(place)]
    file = _label_file(table, images, data)
    matched = sum(map(bool, file.images))
    if 2 * matched <= min(len(table.rows), index.count):
        return None
    if table.kind == "list" and file.labels is not None and vocabulary.split_of_file(path) is None:
        names = {label for label in file.labels if not is_number(label)}
        has_most_images = 2 * matched > index.count
        if 2 * len(names) > len(table.rows) and not (file.is_named_as_labels and has_most_images):
            return None  # credits, captions or checksums, or numbered classes beside numbered images
    return file


def _start_of(path: str) -> str:
    try:
        with open_text(path, errors="replace") as file:
            return file.read(_FIRST_CHARACTERS)
    except OSError:
        return ""


def _image_names(text: str) -> list[str]:
    """Return the ends of the image names in a text, whatever its format."""
    return list(filter(folders.is_image_name, _BETWEEN_NAMES.split(text)))


def _refuse_or_warn(path: str, error: InputError, warnings: list[str]) -> None:
    """Deal with an unreadable file by how much it looks like labels."""
    is_named = os.path.isdir(path) or vocabulary.is_named_as_labels(path)
    may_name_images = (
        os.path.isdir(path) or path.lower().endswith(_SPREADSHEETS) or bool(_image_names(_start_of(path)))
    )
    if is_named and may_name_images:
        raise error
    if is_named or may_name_images:
        warnings.append(f"Not read: {error}")


def read_label_files(
    paths: Iterable[str], index: ImageIndex, data: Data, warnings: list[str]
) -> list[LabelFile]:
    """Return the files that name the images. Refuse one that evidently does, yet is unreadable."""
    files = []
    for path in _candidates(paths, index, warnings):
        try:
            file = _read(path, index, data, warnings)
        except NoLabelsError:
            continue
        except InputError as error:
            _refuse_or_warn(path, error, warnings)
            continue
        if file is not None:
            files.append(file)
    return files


def check_training_file_is_read(tables: Sequence[Table], paths: Iterable[str], field: str) -> None:
    """Refuse files of scored images alone, where one is named for the training images but was passed over."""
    if any(vocabulary.split_of_file(table.path) not in ("val", "test") for table in tables):
        return
    for path in filter(may_hold_labels, paths):
        if vocabulary.split_of_file(path) == "train" and vocabulary.is_named_as_labels(path):
            raise InputError(
                f"{field}: {tables[0].path} labels images to score on, but {path} labels none of the images "
                f"here. To see why, set {field} to that file."
            )


def _with_labels(files: Sequence[LabelFile]) -> list[LabelFile]:
    """Drop files without labels. Keep one that a split or the data cannot do without, so that it says why."""
    files = [file for file in files if not vocabulary.is_named_as_other(file.table.path)] or files
    for file in files:
        if file.error is not None and file.is_named_as_labels:
            raise file.error
    labelled = [file for file in files if file.labels is not None]
    splits = {vocabulary.split_of_file(file.table.path) for file in labelled}
    if None not in splits:  # beside a file of classes, such columns describe the images in another way
        labelled += [
            f for f in files if f.has_values and vocabulary.split_of_file(f.table.path) not in splits
        ]
    if not labelled:
        return [files[0]]
    splits = {vocabulary.split_of_file(file.table.path) for file in labelled}
    if "train" in splits and "val" not in splits:
        labelled += [file for file in files if vocabulary.split_of_file(file.table.path) == "val"]
    return labelled


def files_to_read(files: Sequence[LabelFile], field: str) -> list[Table]:
    """Return the tables of one data set: a single file, or one for each split or folder."""
    tables = [file.table for file in _with_labels(files)]
    stems = [os.path.splitext(os.path.basename(table.path))[0].lower() for table in tables]
    if {"train", "trainval", "val"} <= set(stems):  # the second is the other two together
        tables = [table for table, stem in zip(tables, stems, strict=True) if stem != "trainval"]
    splits = [vocabulary.split_of_file(table.path) for table in tables]
    is_one_a_split = None not in splits and len(set(splits)) == len(tables)
    homes = {vocabulary.folders_around(table.path)[0] for table in tables}
    is_one_a_folder = (
        len(homes) == len(tables) and len({os.path.basename(table.path) for table in tables}) == 1
    )
    if not (is_one_a_split or is_one_a_folder):
        paths = first_few(table.path for table in tables)
        raise InputError(f"{field}: {paths} could each have the labels. Set {field} to one of them.")
    return tables
