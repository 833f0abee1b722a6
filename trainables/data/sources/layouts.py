"""Finds the splits of a folder, and whether the labels are in folders, in label files or in file names."""

import os
from collections.abc import Sequence

from thawtune.spaces.data_version import DATA_VERSION, DataVersion
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import folders, label_files, vocabulary
from thawtune.trainables.data.sources.id_groups import group_by_names
from thawtune.trainables.data.sources.label_conflicts import KEEP_FOLDERS, files_instead_of_folders
from thawtune.trainables.data.sources.label_files import ImageIndex, LabelFile
from thawtune.trainables.data.sources.labels_in_names import list_by_names
from thawtune.trainables.data.sources.listing import Entry, Listing, NoLabelsError
from thawtune.trainables.data.sources.nested_folders import settle_nesting
from thawtune.trainables.data.sources.split_folders import has_classes, split_folders, tables_in, unwrapped
from thawtune.trainables.data.sources.tables import list_table, list_tables

_UNTAGGED = "no_label"  # CVAT's folder for the images that have no tag


def list_layout(root: str, field: str, data: Data, rules: DataVersion = DATA_VERSION) -> Listing:
    if folders.has_images(root):
        return _Layout(root, field, data, rules).read()
    files = list(folders.walk(root))
    if parquet_files := [path for path in files if path.lower().endswith(".parquet")]:
        return list_tables(parquet_files, data)
    if any(path.lower().endswith(".xml") for path in files):
        return list_table(root, data)
    raise InputError(f"{field}: {root} has no class folders with images. Put each class in its own.")


def _images_below(folder: str) -> list[str]:
    return list(filter(folders.is_image_name, folders.walk(folder)))


class _Layout:
    def __init__(self, root: str, field: str, data: Data, rules: DataVersion) -> None:
        self._root = root
        self._field = field
        self._data = data
        # A run folder that began before other label files were looked for must find what it found then.
        self._seeks_labels = rules >= DataVersion.V3
        self._listing = Listing("decoded")
        self._way = unwrapped(root, any_name=field == "data.path")  # the folders down to the splits
        self._splits = split_folders(self._way[-1], field, self._listing)

    def read(self) -> Listing:
        listing = self._listing
        in_folders: list[tuple[str, Entry]] = []
        places = list(self._way)  # where a label file of the class folders may lie
        named_classes = None  # those that the training images' file names give
        for split, given in sorted(self._splits.items(), key=lambda item: item[0] != "train"):
            folder = unwrapped(given, any_name=False)[-1]
            if has_classes(folder):
                part = Listing("decoded")
                folders.list_classes(folder, split, self._root, part)
                in_folders += [(folder, entry) for entry in part.entries]
                listing.warnings += part.warnings
                listing.left_out |= part.left_out
                places += [given, folder]
                continue
            labelled = self._by_own_files(given, split)
            if labelled is None and split == "train":
                if (whole := self._by_files_above()) is not None:
                    return whole
                labelled = self._by_names(given)
                named_classes = {entry.label for entry in labelled.entries}
            elif labelled is None and named_classes:
                labelled = list_by_names(given, split, named_classes)
            is_beside_classes = labelled is not None and labelled.has_value_columns and bool(in_folders)
            if labelled is None or is_beside_classes or not self._took(labelled, split):
                listing.warnings.append(f"Not used, as its images have no labels: {given}.")
                listing.left_out |= dict.fromkeys(_images_below(given), "in a split without labels")
        return self._by_class_folders(in_folders, places) if in_folders else listing

    def _took(self, labelled: Listing, split: str) -> bool:
        """Add a split, unless it is a test split whose table has other columns than the labels."""
        try:
            self._listing.take(labelled, split if len(self._splits) > 1 else None)
        except NoLabelsError:
            if split != "test":
                raise
            return False
        return True

    def _label_files(self, paths: Sequence[str], images: Sequence[str]) -> list[LabelFile]:
        if not any(map(label_files.may_hold_labels, paths)):
            return []
        return label_files.read_label_files(paths, ImageIndex(images), self._data, self._listing.warnings)

    def _by_own_files(self, folder: str, split: str) -> Listing | None:
        """List a folder without classes by the label files in it. A lone table comes before other kinds."""
        way = unwrapped(folder, any_name=False)
        tables = tables_in(way)
        tables = [path for path in tables if os.path.basename(path).lower().startswith("metadata.")] or tables
        try:
            if self._seeks_labels:
                images = _images_below(folder)
                files = self._label_files(label_files.files_near(way), images)
                lone = [file for file in files if [file.table.path] == tables]
                lone = [file for file in lone if file.labels is not None or file.error is not None]
                if lone or files:
                    return self._by_files(lone or files, images)
            return list_table(tables[0], self._data) if len(tables) == 1 else None
        except NoLabelsError:
            if split == "test":  # as in a competition
                return None
            raise

    def _by_files_above(self) -> Listing | None:
        """List all splits by label files that lie beside their folders."""
        images = _images_below(self._root)
        files = self._label_files(label_files.files_near(self._way), images)
        if not files:
            return None
        listing = self._by_files(files, images)
        listing.warnings = self._listing.warnings + listing.warnings
        return listing

    def _by_names(self, folder: str) -> Listing:
        listing = list_by_names(folder, "train", None)
        if listing is not None:
            return listing
        advice = "Put each class in its own, or list the labels in a table."
        if tables := tables_in([*self._way, folder]):
            advice = f"If the labels are in {' or '.join(tables[:3])}, set data.path to that file."
        problem = f"{self._field}: {folder} has no class folders with images."
        raise InputError(" ".join(dict.fromkeys([problem, advice, *self._listing.warnings])))

    def _by_files(self, files: Sequence[LabelFile], images: Sequence[str]) -> Listing:
        tables = label_files.files_to_read(files, self._field)
        if len(self._splits) == 1 or os.path.dirname(tables[0].path) in self._way:
            label_files.check_training_file_is_read(tables, label_files.files_near(self._way), self._field)
        listing = list_tables(tables, self._data)
        read = {table.path for table in tables}
        listing.warnings += [f"Not read: {f.error}" for f in files if f.error and f.table.path not in read]
        if not listing.has_split_column and all(entry.split == "train" for entry in listing.entries):
            listing.entries = list(map(self._in_its_split, listing.entries))
        listed = {entry.location for entry in listing.entries} | listing.left_out.keys()
        if unlisted := [path for path in images if os.path.normpath(path) not in listed]:
            listing.left_out |= dict.fromkeys(unlisted, "in no label file")
            listing.warnings.append(
                f"Not used, as no label file lists them: {len(unlisted):,} images, such as {unlisted[0]}."
            )
        return listing

    def _in_its_split(self, entry: Entry) -> Entry:
        for split, folder in self._splits.items():
            if entry.location.startswith(os.path.join(os.path.normpath(folder), "")):
                return entry._replace(split=split)
        return entry

    def _by_class_folders(self, in_folders: list[tuple[str, Entry]], places: list[str]) -> Listing:
        listing = self._listing
        data = self._data
        if data.class_level is None:
            by_files = self._by_files_instead([entry for _, entry in in_folders], places)
            if by_files is not None:
                return by_files
        if (data.group_field or "none").lower() != "none":
            raise InputError("data.group_field: class folders have no columns. List the images in a CSV.")
        listing.entries += settle_nesting(in_folders, self._field, data.class_level, listing)
        listing.label_sources.insert(0, "the folders' names")
        listing.has_class_names = True
        if data.task == "multilabel":
            listing.entries = [e._replace(label="") if e.label == _UNTAGGED else e for e in listing.entries]
        elif self._seeks_labels and _UNTAGGED not in (data.classes or ()):
            _leave_out_untagged(listing)
        if data.group_field is None and not any(entry.group for entry in listing.entries):
            group_by_names(listing, self._root)
        return listing

    def _by_files_instead(self, entries: list[Entry], places: list[str]) -> Listing | None:
        """Return the listing by label files, if those show that the folders are no classes."""
        warnings = self._listing.warnings
        within = [
            path
            for path, why in self._listing.left_out.items()
            if why == folders.NO_IMAGE
            and (vocabulary.is_named_as_labels(path) or path.lower().endswith(".xml"))
        ]
        paths = [*label_files.files_near(places), *within]
        if not any(map(label_files.may_hold_labels, paths)):
            return None
        classes = {entry.location: entry.label for entry in entries}
        try:
            files = self._label_files(paths, list(classes))
            chosen = files_instead_of_folders(files, classes, self._field, self._data, warnings)
            listing = self._by_files(chosen, _images_below(self._root)) if chosen else None
        except InputError as error:
            if not self._seeks_labels:
                warnings.append(str(error))
                return None
            raise InputError(
                str(error) if KEEP_FOLDERS in str(error) else f"{error} {KEEP_FOLDERS}"
            ) from None
        if listing is None:
            warnings += self._unused_splits(files)
            return None
        sources = first_few(listing.label_sources, 3)
        if not self._seeks_labels:
            warnings.append(f"The classes are the folders, though {sources} gives other labels.")
            return None
        names = first_few(sorted(set(classes.values())), 3)
        listing.warnings.insert(
            0, f"The labels are those of {sources}, not the folders {names}. {KEEP_FOLDERS}"
        )
        return listing

    def _unused_splits(self, files: Sequence[LabelFile]) -> list[str]:
        paths = {vocabulary.split_of_file(file.table.path): file.table.path for file in files}
        others = [f"data.{split} to {paths[split]}" for split in ("val", "test") if split in paths]
        if len(self._splits) > 1 or "train" not in paths or not others:
            return []
        return [
            f"The split in the label files is not used. For it, set data.path to {paths['train']} and "
            f"{' and '.join(others)}."
        ]


def _leave_out_untagged(listing: Listing) -> None:
    """Beside one other class, as with `label` and `no_label`, the folder is a class."""
    untagged = [entry.location for entry in listing.entries if entry.label == _UNTAGGED]
    if not untagged or len({entry.label for entry in listing.entries}) < 3:
        return
    listing.entries = [entry for entry in listing.entries if entry.label != _UNTAGGED]
    listing.left_out |= dict.fromkeys(untagged, "without a label")
    listing.warnings.append(
        f"Leaving out the {len(untagged):,} images in {_UNTAGGED}, where CVAT puts those without a tag. "
        "If it is a class, list it with the others under data.classes."
    )
