"""Lists the samples in WebDataset shards from their tar headers and labels. No image is decoded."""

import fnmatch
import glob
import io
import itertools
import json
import os
import re
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import xxhash
from braceexpand import braceexpand

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.plan import digest
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode.image import SUFFIXES
from thawtune.trainables.data.sources.listing import Entry, Listing, ProgressTicker
from thawtune.trainables.data.sources.stored_labels import label_text, new_listing
from thawtune.trainables.io.formats import read_json
from thawtune.trainables.io.node_cache import load_memo, save_memo
from thawtune.trainables.io.storage import Folder, is_remote, locate, with_retries
from thawtune.trainables.problems.named_values import NamedValues

MAX_SHARDS = 100_000
INDEX_SUFFIX = ".index.json"
_LABEL_FIELDS = ("cls", "class", "label", "cls.txt", "label.txt")
_NO_SAMPLE = re.compile(r"\..*|__.*__")  # hidden files, and what WebDataset keeps for its own notes
_MAX_LABEL_BYTES = 10**6
Row = list[Any]  # key, label, group, offset, size, digest; or a key and why it is of no use


def shard_paths(pattern: str, field: str) -> list[str]:
    if os.path.isfile(pattern):
        return [pattern]
    try:
        names = list(itertools.islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError:
        raise InputError(f"{field}: the braces in {pattern} do not match.") from None
    if len(names) > MAX_SHARDS:
        raise InputError(f"{field}: a pattern may name {MAX_SHARDS:,} shards.")
    paths: list[str] = []
    for name in names:
        if is_remote(name):
            folder, _, file = name.rpartition("/")
            files = fnmatch.filter(Folder(folder).sizes(), file) if set(file) & set("*?[") else [file]
            found = [f"{folder}/{file}" for file in files]
        else:
            found = [name] if os.path.isfile(name) else glob.glob(name)
        if not found:
            raise InputError(f"{field}: no shard is at {name}.")
        paths += sorted(found)
    return list(dict.fromkeys(paths))


def list_shards(paths: list[str], data: Data, classes: Any) -> Listing:
    listing = new_listing("shards", classes, data)
    ticker = ProgressTicker("Indexing shards", len(paths))
    with ThreadPoolExecutor(16 if is_remote(paths[0]) else 1) as pool:
        for done, rows in enumerate(pool.map(lambda path: _index(path, data), paths)):
            path = paths[done]
            for key, *rest in rows:
                if len(rest) == 1:
                    listing.skipped[f"{path}#{key}"] = rest[0]
                    continue
                label, group, offset, size, hashed = rest
                if label == "" and data.task != "multilabel":
                    listing.skipped[f"{path}#{key}"] = "its label is empty"
                    listing.lacks_untagged = True
                    continue
                text = label_text(label, classes, data, f"{path}#{key}")
                name = text if isinstance(text, NamedValues) else normalize_unicode(text)
                listing.entries.append(Entry(path, name, "train", group, key, offset, size, hashed))
            ticker.at(done)
    if not listing.entries:
        cause = next(iter(listing.skipped.values()), "it is empty")
        raise InputError(f"{paths[0]}: no usable sample: {cause}. Set data.image_field and data.label_field.")
    return listing


def _index(location: str, data: Data) -> list[Row]:
    fs, path = locate(location)
    info = with_retries(lambda: fs.get_file_info(path), location, 0)
    if not info.is_file:
        raise InputError(f"No shard is at {location}.")
    fields = (data.image_field, data.label_field, data.group_field)
    memo = f"samples-{digest(location, info.size, info.mtime_ns, fields)}"
    rows = load_memo(memo)
    if rows is None:
        rows = None if any(fields) or not is_remote(location) else _packed_index(location, info.size)
        rows = rows or with_retries(lambda: scan_shard(location, data), location, 0)
        save_memo(memo, rows)
    return list(rows)


def _packed_index(location: str, size: int) -> list[Row] | None:
    """Return the index that `thawtune pack` leaves beside a shard, which saves a bucket many small reads."""
    folder, _, name = location.rpartition("/")
    try:
        index = read_json(Folder(folder), name + INDEX_SUFFIX, "shard index")
        return list(index["rows"]) if index["size"] == size else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # a newer one too: the shard tells all
        return None


def scan_shard(location: str, data: Data) -> list[Row]:
    fs, path = locate(location)
    with fs.open_input_file(path) as raw:
        size = raw.size()
        file = io.BufferedReader(raw, 2**18) if is_remote(location) else raw
        try:
            with tarfile.open(fileobj=file, mode="r:") as tar:
                samples = list(_samples(tar))
                whole = tar.offset + tarfile.BLOCKSIZE <= size
        except tarfile.TarError:
            whole = False
        if not whole:
            raise InputError(f"{location}: not a whole, uncompressed tar file. Unpack or write it again.")
        return [_row(file, key, members, data) for key, members in samples]


def _samples(tar: tarfile.TarFile) -> Iterator[tuple[str, dict[str, tarfile.TarInfo]]]:
    """Neighbouring files whose names agree up to the first dot are one sample."""

    def key(member: tarfile.TarInfo) -> str:
        folder, slash, name = member.name.rpartition("/")
        return folder + slash + name.partition(".")[0]

    files = (m for m in tar if m.isfile() and not _NO_SAMPLE.fullmatch(os.path.basename(m.name)))
    for name, members in itertools.groupby(files, key):
        yield name, {member.name[len(name) + 1 :].lower(): member for member in members}


def _row(file: IO[bytes], key: str, members: dict[str, tarfile.TarInfo], data: Data) -> Row:
    image_fields = data.image_field.lower().split(";") if data.image_field else [s[1:] for s in SUFFIXES]
    image = next((members[name] for name in image_fields if name in members), None)
    label = _label(file, members, data)
    if image is None or label is None:
        return [key, f"no {'image' if image is None else 'label'} among the fields {first_few(members)}"]
    has_groups = data.group_field and data.finds_groups
    group = _value(file, members, data.group_field or "") if has_groups else ""
    if has_groups and group in (None, ""):
        return [key, f"no field '{data.group_field}' for its group"]
    # Enough to notice that a sample was replaced, without reading the image.
    file.seek(image.offset_data + image.size // 2)
    middle = file.read(min(256, image.size // 2))
    hashed = xxhash.xxh3_64_hexdigest(middle + f"{image.size} {image.mtime}".encode())
    return [key, label, str(group), image.offset_data, image.size, hashed]


def _label(file: IO[bytes], members: dict[str, tarfile.TarInfo], data: Data) -> Any:
    """Return a sample's label. Of several fields, each has one tag or target."""
    values = {name: _value(file, members, name) for name in data.label_fields or _LABEL_FIELDS}
    found = [value for value in values.values() if value is not None]
    if found and len(data.label_fields) > 1:
        return {name: None if value == "" else value for name, value in values.items()}
    return found[0] if found else None


def _value(file: IO[bytes], members: dict[str, tarfile.TarInfo], field: str) -> Any:
    """Return a field's number or text. `json.label` is the key `label` in the sample's .json file."""
    name, _, inner = (field, "", "") if field.lower() in members else field.partition(".")
    member = members.get(name.lower())
    if member is None or member.size > _MAX_LABEL_BYTES:
        return None
    file.seek(member.offset_data)
    try:
        text = file.read(member.size).decode("utf-8-sig").strip()
        if inner:
            return json.loads(text)[inner]
        return int(text) if text.lstrip("-").isdecimal() else text
    except (ValueError, KeyError, TypeError):
        return None
