"""Tells what kind of source a sweep's `data` is, and lists it."""

import os

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data import tables
from thawtune.trainables.data.beton import list_beton
from thawtune.trainables.data.datasets import STORED_INDEX, list_datasets, stored_listing
from thawtune.trainables.data.folders import list_folder
from thawtune.trainables.data.hashing import hash_files
from thawtune.trainables.data.listing import Listing
from thawtune.trainables.data.shard_index import list_shards, shard_paths
from thawtune.trainables.io.formats import if_damaged, read_json
from thawtune.trainables.io.storage import Folder, is_remote

MANIFEST = "thawtune-pack.json"


def list_data(data: Data) -> Listing:
    if data.stored:
        raise InputError("data.dataset: this sweep read a Dataset object. Pass it again from Python.")
    if data.dataset is not None:
        return list_datasets(data)
    assert data.path is not None
    listing = _list(data.path, "data.path", data)
    for split in ("val", "test"):
        source, field = getattr(data, split), f"data.{split}"
        if source is None:
            continue
        extra = _list(source, field, data, listing.classes) if isinstance(source, str) else None
        if extra is None or extra.reader != listing.reader:
            raise InputError(f"{field}: must be the same kind of source as data.path.")
        if any(entry.split == split for entry in listing.entries):
            raise InputError(f"{field}: data.path already has a {split} split. Keep one of the two.")
        if len({entry.split for entry in extra.entries}) > 1:
            raise InputError(f"{field}: {source} holds several splits. Give the {split} images alone.")
        listing.entries += [entry._replace(split=split) for entry in extra.entries]
        listing.skipped |= extra.skipped
        listing.warnings += extra.warnings
    return listing


def _list(path: str, field: str, data: Data, classes: list[str] | None = None) -> Listing:
    if path.endswith(f"/{STORED_INDEX}"):  # the Dataset that an earlier sweep read
        return stored_listing(Folder(path.removesuffix(STORED_INDEX)))
    suffix = os.path.splitext(path)[1].lower()
    is_folder = os.path.isdir(path) or (is_remote(path) and not suffix)
    is_tar = ".tar" in path.lower()[-8:] or suffix == ".tgz"
    is_shards = not is_folder and (is_tar or path.endswith(("*", "}")))
    if is_folder and (manifest := _manifest(path)):
        return _list_pack(path, manifest, data)
    if is_remote(path) and not is_shards:
        raise InputError(f"{field}: only WebDataset shards are read from S3. See `thawtune pack`.")
    if is_shards or suffix == ".beton":
        beside = _manifest(os.path.dirname(path)) or {}
        names = data.classes or classes or beside.get("classes")
        if is_shards:
            return list_shards(shard_paths(path, field), data, names)
        if os.path.isfile(path):
            return list_beton(path, data, names)
    if is_folder:
        if data.group_field:
            raise InputError("data.group_field: class folders have no columns. List the images in a CSV.")
        listing = list_folder(path, field)
    elif not os.path.isfile(path):
        raise InputError(f"{field}: {path} does not exist. Relative paths start at the sweep file's folder.")
    elif suffix in tables.TABLE_SUFFIXES:
        listing = tables.list_table(path, data)
    else:
        raise InputError(f"{field}: {path} must be a folder, or a .csv, .tsv, .tar or .beton file.")
    hash_files(listing, path)
    if data.classes:
        listing.classes = list(data.classes)
        by_index = {str(i): name for i, name in enumerate(data.classes) if str(i) not in data.classes}
        listing.entries = [e._replace(label=by_index.get(e.label, e.label)) for e in listing.entries]
    return listing


def _manifest(path: str) -> dict | None:
    folder = Folder(path)
    try:
        with if_damaged(InputError(f"{folder / MANIFEST} is damaged. Run `thawtune pack` again.")):
            return read_json(folder, MANIFEST, "pack")
    except FileNotFoundError:
        return None


def _list_pack(path: str, manifest: dict, data: Data) -> Listing:
    folder, classes = Folder(path), manifest["classes"]
    listing, is_beton = Listing(manifest["reader"], classes=classes), manifest["reader"] == "beton"
    if is_beton and (data.image_size > manifest["image_size"] or data.shape != manifest["fit"]):
        raise InputError(
            f"data.image_size: {path} was packed for image_size: {manifest['image_size']} and "
            f"fit: {manifest['fit']}. Use those, or pack it again."
        )
    if levels := manifest.get("levels"):
        listing.levels = (levels[0], levels[1])
    plain = Data(path=path)  # the fields of the source that was packed do not apply
    for split, names in manifest["files"].items():
        paths = [folder / name for name in names]
        part = list_beton(paths[0], plain, classes) if is_beton else list_shards(paths, plain, classes)
        listing.entries += [entry._replace(split=split) for entry in part.entries]
        listing.skipped |= part.skipped
    return listing
