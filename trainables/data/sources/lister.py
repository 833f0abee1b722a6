"""Finds out what kind of source a sweep's `data` is, and lists it."""

import glob
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from thawtune.spaces.data_version import DATA_VERSION, DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import version_1
from thawtune.trainables.data.sources.archives import list_through_archives
from thawtune.trainables.data.sources.beton_file import list_beton
from thawtune.trainables.data.sources.datasets import STORED_INDEX, list_datasets, stored_listing
from thawtune.trainables.data.sources.exclusions import exclude
from thawtune.trainables.data.sources.file_hashes import hash_files
from thawtune.trainables.data.sources.labels import check_labels, name_labels
from thawtune.trainables.data.sources.layouts import list_layout
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.data.sources.shard_index import list_shards, shard_paths
from thawtune.trainables.data.sources.table_files import TABLE_SUFFIXES
from thawtune.trainables.data.sources.tables import list_table, list_tables
from thawtune.trainables.io.formats import if_damaged, read_json
from thawtune.trainables.io.storage import Folder, is_remote

MANIFEST = "thawtune-pack.json"


class _Listers(NamedTuple):
    """The steps of a listing that differ between versions of the rules."""

    folder: Callable[[str, str, Data], Listing]
    table: Callable[[str, Data], Listing]
    finish_shards: Callable[[Listing, str], None]
    name_labels: Callable[[Listing, Sequence[str] | None], None]


def _listers(rules: DataVersion) -> _Listers:
    if rules == DataVersion.V1:
        return _Listers(
            version_1.list_folders,
            version_1.list_rows,
            version_1.drop_reserved_members,
            version_1.name_indexes,
        )
    return _Listers(list_layout, list_table, _check_shard_labels, name_labels)


def list_data(data: Data, rules: DataVersion = DATA_VERSION) -> Listing:
    """List the images of a sweep. A run folder passes the `rules` that it began with."""
    listing = _list_all(data, rules)
    if rules >= DataVersion.V3:
        _check_fields_were_used(listing, data)
    exclude(listing, data)
    return listing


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
    if data.dataset is not None:
        return list_datasets(data)
    assert data.path is not None
    listing = _list(data.path, "data.path", data, None, rules)
    for split in ("val", "test"):
        source = getattr(data, split)
        field = f"data.{split}"
        if source is None:
            continue
        extra = _list(source, field, data, listing.classes, rules) if isinstance(source, str) else None
        if extra is None or extra.reader != listing.reader:
            raise InputError(f"{field}: must be the same kind of source as data.path.")
        if any(entry.split == split for entry in listing.entries):
            raise InputError(f"{field}: data.path already has a {split} split. Keep one of the two.")
        if len({entry.split for entry in extra.entries}) > 1:
            raise InputError(f"{field}: {source} holds several splits. Give the {split} images alone.")
        listing.take(extra, split)
        listing.has_checked_splits = False
    listing.rules = rules
    if listing.reader == "decoded" and not data.path.endswith(f"/{STORED_INDEX}"):
        _listers(rules).name_labels(listing, data.classes)
    return listing


def _list(path: str, field: str, data: Data, classes: list[str] | None, rules: DataVersion) -> Listing:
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
    if is_shards or suffix == ".beton":
        beside = _manifest(os.path.dirname(path)) or {}
        names = data.classes or classes or beside.get("classes")
        if is_shards:
            listing = list_shards(shard_paths(path, field), data, names)
            _listers(rules).finish_shards(listing, path)
            return listing
        if os.path.isfile(path):
            return list_beton(path, data, names)

    def list_path(place: str, images: str | None) -> Listing:
        return _list_files(place, field, data.model_copy(update={"images": images}), rules)

    listing = list_through_archives(path, data.images, rules, list_path)
    hash_files(listing, path, rules)
    return listing


def _check_shard_labels(listing: Listing, path: str) -> None:
    listing.warnings += check_labels(path, (entry.label for entry in listing.entries), listing.classes)


def _list_files(path: str, field: str, data: Data, rules: DataVersion) -> Listing:
    if os.path.isdir(path):
        return _listers(rules).folder(path, field, data)
    if not os.path.isfile(path):
        if path.lower().endswith(".parquet") and (paths := sorted(glob.glob(path))):
            return list_tables(paths, data)
        raise InputError(f"{field}: {path} does not exist. Relative paths start at the sweep file's folder.")
    if not path.lower().endswith(TABLE_SUFFIXES):
        kinds = ", ".join((*TABLE_SUFFIXES, ".zip", ".tar"))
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
    return listing
