"""Finds out what kind of source a sweep's `data` is, and lists it."""

import contextlib
import functools
import glob
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from thawtune.spaces.data_version import DATA_VERSION, DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data, is_data_frame
from thawtune.trainables.data.sources import version_1
from thawtune.trainables.data.sources.archives import list_through_archives
from thawtune.trainables.data.sources.beton_file import list_beton
from thawtune.trainables.data.sources.class_files import name_by_class_file
from thawtune.trainables.data.sources.data_frames import table_of, with_images_folder
from thawtune.trainables.data.sources.datasets import STORED_INDEX, list_datasets, stored_listing
from thawtune.trainables.data.sources.exclusions import excluded_images
from thawtune.trainables.data.sources.file_hashes import hash_files
from thawtune.trainables.data.sources.labels import name_labels
from thawtune.trainables.data.sources.layouts import list_layout
from thawtune.trainables.data.sources.listed_images import leave_out
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.sources.review import apply_review
from thawtune.trainables.data.sources.sampling import take_sample
from thawtune.trainables.data.sources.shard_index import list_shards, shard_paths
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_files import LABEL_SUFFIXES, UNREAD_SUFFIXES, read_table
from thawtune.trainables.data.sources.tables import list_table, list_tables
from thawtune.trainables.data.sources.tasks import settle_task
from thawtune.trainables.io.formats import if_damaged, read_json
from thawtune.trainables.io.storage import Folder, is_remote
from thawtune.trainables.patches import paused_collector

MANIFEST = "thawtune-pack.json"


class _Listers(NamedTuple):
    """The steps of a listing that differ between versions of the rules."""

    folder: Callable[[str, str, Data], Listing]
    table: Callable[[str, Data], Listing]
    name_labels: Callable[[Listing, Sequence[str] | None], None]


def _listers(rules: DataVersion) -> _Listers:
    if rules == DataVersion.V1:
        return _Listers(
            version_1.list_folders,
            version_1.list_rows,
            version_1.name_indexes,
        )
    return _Listers(functools.partial(list_layout, rules=rules), list_table, name_labels)


def list_data(
    data: Data,
    rules: DataVersion = DATA_VERSION,
    default_sample: Callable[[int], int | None] | None = None,
    was_drawn: Callable[[Entry], bool] | None = None,
    model_classes: Sequence[str] = (),
) -> Listing:
    """List the images of a sweep, and hash those that it will use.

    A fit's `default_sample` gives `data.sample` for a number of training images. A run folder passes the
    `rules` that it began with, and knows which images `was_drawn` for its sample. A review may give an
    image one of the `model_classes`, even if no other image has it.
    """
    data = with_images_folder(data)
    if rules < DataVersion.V3:
        data = data.model_copy(update={"task": "multiclass"})  # as there was no other
    with paused_collector(), _within_memory():
        listing = _list_all(data, rules)
        sample = data.sample
        if sample is None and default_sample is not None:
            sample = default_sample(sum(entry.split == "train" for entry in listing.entries))
        # Where folders are tags, only its copies tell an image's labels.
        if sample is None or (listing.has_class_names and data.task == "multilabel"):
            hash_files(listing, source_name(data), rules)
        if rules > DataVersion.V1:
            settle_task(listing, data)
        if listing.task == "multilabel" and listing.lacks_untagged and data.task == "auto":
            with_tags = data.model_copy(update={"task": "multilabel"})
            return list_data(with_tags, rules, default_sample, was_drawn, model_classes)
        _name_labels(listing, data, rules)
        excluded = excluded_images(listing, data)
        rejected = apply_review(listing, data, model_classes)
        leave_out(excluded, "data.exclude", listing)
        leave_out(rejected - excluded, "data.review", listing)
        if sample is not None:
            take_sample(listing, sample, was_drawn)
            hash_files(listing, source_name(data), rules)
    return listing


@contextlib.contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # which frees the rows that were read
        raise InputError(
            "data: listing it takes more memory than this process may have. Give a table with fewer rows "
            "or columns, or allow more memory."
        ) from None


def source_name(data: Data) -> str:
    """Return the name under which the node cache remembers the hashes of this data's files."""
    return str(data.images or data.path)


def _name_labels(listing: Listing, data: Data, rules: DataVersion) -> None:
    is_dataset = listing.stored_task or (data.dataset is not None and not is_data_frame(data.dataset))
    if listing.task == "multiclass" and listing.reader == "decoded" and not is_dataset:
        name_by_class_file(listing)
        _listers(rules).name_labels(listing, data.classes)
    if rules >= DataVersion.V3:
        _check_fields_were_used(listing, data)


def _check_fields_were_used(listing: Listing, data: Data) -> None:
    """Refuse a column's name if the source has no such column. It would be silently ignored."""
    if data.split_field and data.split_field.lower() != "none" and not listing.has_split_column:
        raise InputError(
            f"data.split_field: only a table has a column '{data.split_field}', and the labels were not read "
            "from one. Set data.path to the table, or give the splits as data.val and data.test."
        )
    is_grouped_dataset = data.dataset is not None and data.group_field and data.finds_groups
    if is_grouped_dataset and not any(entry.group for entry in listing.entries):
        raise InputError(f"data.group_field: the Dataset's items have no key '{data.group_field}'.")


def _list_all(data: Data, rules: DataVersion) -> Listing:
    if data.stored:
        raise InputError("data.dataset: this sweep read a Dataset object. Pass it again from Python.")
    if data.dataset is not None and not is_data_frame(data.dataset):
        return list_datasets(data)
    first = data.path if data.dataset is None else data.dataset
    listing = _list(first, "data.path", data, None, rules)
    for split in ("val", "test"):
        source = getattr(data, split)
        field = f"data.{split}"
        if source is None:
            continue
        is_listable = isinstance(source, str) or is_data_frame(source)
        extra = _list(source, field, data, listing.classes, rules) if is_listable else None
        if extra is None or extra.reader != listing.reader:
            raise InputError(f"{field}: must be the same kind of source as data.path.")
        if any(entry.split == split for entry in listing.entries):
            raise InputError(f"{field}: data.path already has a {split} split. Keep one of the two.")
        if len({entry.split for entry in extra.entries}) > 1:
            raise InputError(f"{field}: it holds several splits. Give the {split} images alone.")
        listing.take(extra, split)
        listing.has_checked_splits = False
    listing.rules = rules
    return listing


def _list(source: Any, field: str, data: Data, classes: list[str] | None, rules: DataVersion) -> Listing:
    if is_data_frame(source):
        return _list_read_table(table_of(source, field, data), data, rules)
    if is_remote(source) and source.endswith(".jsonl") and data.images:  # a DataFrame in a run folder
        return _list_read_table(_fetched_table(source, data), data, rules)
    return _list_path(source, field, data, classes, rules)


def _fetched_table(location: str, data: Data) -> Table:
    folder, name = location.rsplit("/", 1)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            Folder(scratch).write(name, Folder(folder).read(name))
        except FileNotFoundError:
            raise InputError(f"{location} does not exist.") from None
        table = read_table(os.path.join(scratch, name), data)
    table.path = location
    return table


def _list_read_table(table: Table, data: Data, rules: DataVersion) -> Listing:
    """List a table that lies in no folder here, by `data.images`."""

    def list_in(folder: str, _: str | None) -> Listing:
        return list_table(table, data.model_copy(update={"images": folder}))

    assert data.images is not None
    return list_through_archives(data.images, None, rules, list_in)


def _list_path(path: str, field: str, data: Data, classes: list[str] | None, rules: DataVersion) -> Listing:
    if path.endswith(f"/{STORED_INDEX}"):  # the Dataset that an earlier sweep read
        return stored_listing(Folder(path.removesuffix(STORED_INDEX)))
    suffix = os.path.splitext(path)[1].lower()
    is_folder = os.path.isdir(path) or (is_remote(path) and not suffix)
    is_tar = ".tar" in path.lower()[-8:] or suffix == ".tgz"
    is_shards = not is_folder and (is_tar or path.endswith(("*", "}")))
    manifest = _manifest(path) if is_folder else None
    if manifest:
        return _list_pack(path, manifest, data)
    if is_remote(path) and not is_shards:
        raise InputError(f"{field}: only WebDataset shards are read from S3. See `thawtune pack`.")
    if is_shards or (suffix == ".beton" and os.path.isfile(path)):
        beside = _manifest(os.path.dirname(path)) or {}
        names = data.classes or classes or beside.get("classes")
        if is_shards:
            listing = list_shards(shard_paths(path, field), data, names)
            if rules == DataVersion.V1:
                version_1.drop_reserved_members(listing)
        else:
            listing = list_beton(path, data, names)
        if beside and not data.label_field:
            listing.restore_task(beside)
        return listing

    def list_path(place: str, images: str | None) -> Listing:
        return _list_files(place, field, data.model_copy(update={"images": images}), rules)

    return list_through_archives(path, data.images, rules, list_path)


def _list_files(path: str, field: str, data: Data, rules: DataVersion) -> Listing:
    if os.path.isdir(path):
        return _listers(rules).folder(path, field, data)
    if not os.path.isfile(path):
        if path.lower().endswith(".parquet") and (paths := sorted(glob.glob(path))):
            return list_tables(paths, data)
        raise InputError(f"{field}: {path} does not exist. Relative paths start at the sweep file's folder.")
    if not path.lower().endswith(LABEL_SUFFIXES + UNREAD_SUFFIXES):
        kinds = ", ".join((*LABEL_SUFFIXES, ".zip", ".tar"))
        raise InputError(f"{field}: {path} must be a folder, or a {kinds} or .beton file.")
    return _listers(rules).table(path, data)


def _manifest(path: str) -> dict | None:
    folder = Folder(path)
    try:
        with if_damaged(InputError(f"{folder / MANIFEST} is damaged. Run `thawtune pack` again.")):
            return read_json(folder, MANIFEST, "pack")
    except FileNotFoundError:
        return None


def check_pack_serves(listing: Listing, image_size: int, fit: str) -> None:
    """Refuse a size or resize mode that the stored pixels of a .beton pack cannot give."""
    if listing.packed_as is None:
        return
    packed_size, packed_fit = listing.packed_as
    if image_size > packed_size or {"auto": packed_fit, "square": "crop"}.get(fit, fit) != packed_fit:
        raise InputError(
            f"data.image_size: the data was packed for image_size: {packed_size} and fit: {packed_fit}. "
            "Use those, or pack it again."
        )


def _list_pack(path: str, manifest: dict, data: Data) -> Listing:
    folder = Folder(path)
    classes = manifest["classes"]
    listing = Listing(manifest["reader"], classes=classes)
    is_beton = manifest["reader"] == "beton"
    if is_beton:
        listing.packed_as = manifest["image_size"], manifest["fit"]
        check_pack_serves(listing, data.image_size, data.fit)
    levels = manifest.get("levels")
    pages = manifest.get("pages")
    listing.decoding = DecodeSpec(
        levels and tuple(levels), pages and tuple(pages), DataVersion(manifest.get("rules", 2))
    )
    listing.has_checked_splits = listing.decoding.version >= DataVersion.V3
    plain = Data(path=path)  # the fields of the source that was packed do not apply
    for split, names in manifest["files"].items():
        paths = [folder / name for name in names]
        part = list_beton(paths[0], plain, classes) if is_beton else list_shards(paths, plain, classes)
        listing.take(part, split)
    listing.restore_task(manifest)
    return listing
