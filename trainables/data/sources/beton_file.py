"""Opens FFCV's .beton files, and lists their samples."""

import json
import math
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode.rgb import MAX_PIXELS
from thawtune.trainables.data.sources.file_hashes import hash_large_file
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.sources.stored_labels import label_text, new_listing

_LABEL_KINDS = ("IntField", "FloatField", "NDArrayField", "BytesField")  # FFCV reads a JSONField as bytes
RAW_MODE = 1  # FFCV's code for pixels that are stored without compression


_INSTALL = """FFCV is not installed, or does not import ({}). On Debian or Ubuntu:
    sudo apt-get install build-essential pkg-config libopencv-dev libturbojpeg0-dev libgl1 libglib2.0-0
    pip install '.[ffcv]'    # in thawtune's checkout: the extra thawtune[ffcv]"""


def import_ffcv() -> ModuleType:
    import torch

    threads = torch.get_num_threads()
    try:
        import ffcv
    except ImportError as error:
        raise InputError(_INSTALL.format(error)) from None
    torch.set_num_threads(threads)  # importing FFCV sets it to 1
    return ffcv


def _find_field(path: str, reader: Any, kinds: Sequence[str], given: str | None, role: str) -> str:
    """Return the field that is given, or is named for its role, or is the only one of the first kind."""
    by_kind = [[n for n, handler in reader.handlers.items() if type(handler).__name__ == k] for k in kinds]
    names = [name for own in by_kind for name in own]
    found = [name for name in names if name == (given or role)]
    if not found and not given and role not in reader.handlers:
        found = by_kind[0] or names
    if len(found) != 1:
        kind = " or ".join(kinds)
        raise InputError(
            f"data.{role}_field: name one {kind} of {path}. It has: {first_few(names) or 'none'}."
        )
    return str(found[0])


def _read_labels(path: str, reader: Any, given: str | None) -> list[Any]:
    field = _find_field(path, reader, _LABEL_KINDS, given, "label")
    handler = reader.handlers[field]
    column = read_column(reader, field).tolist()
    kind = type(handler).__name__
    if kind in ("IntField", "FloatField"):
        return list(column)
    content = np.memmap(path, np.uint8, "r")
    try:
        if kind == "BytesField":
            return [
                json.loads(content[start : start + size].tobytes().rstrip(b"\0")) for start, size in column
            ]
        return [
            np.frombuffer(content, handler.dtype, math.prod(handler.shape), start).tolist()
            for start in column
        ]
    except ValueError:
        raise InputError(f"{path}: not a whole .beton file (a label is damaged, or is not JSON).") from None


def read_column(reader: Any, field: str) -> np.ndarray:
    return np.asarray(reader.metadata[f"f{reader.field_names.index(field)}"])


def open_beton(path: str) -> Any:
    import_ffcv()
    from ffcv.reader import Reader as BetonFile
    from ffcv.types import HeaderType

    try:
        header = np.fromfile(path, dtype=HeaderType, count=1)[0]
        size = os.path.getsize(path)
        if not 0 < header["num_samples"] < size or not 0 < header["alloc_table_ptr"] < size:
            raise ValueError("it is cut short")
        return BetonFile(path)
    except (AssertionError, IndexError, KeyError, ValueError, OSError) as error:
        raise InputError(f"{path}: not a whole .beton file ({error}). Write it again.") from None


def list_beton(path: str, data: Data, classes: Any) -> Listing:
    reader = open_beton(path)
    field = _find_field(path, reader, ["RGBImageField"], data.image_field, "image")
    images = read_column(reader, field)
    if len(data.label_fields) > 1:
        rows = zip(*(_read_labels(path, reader, name) for name in data.label_fields), strict=True)
        labels = [dict(zip(data.label_fields, row, strict=True)) for row in rows]
    else:
        labels = _read_labels(path, reader, next(iter(data.label_fields), None))
    groups = [""] * len(labels)
    if data.group_field and data.finds_groups:
        groups = list(
            map(str, read_column(reader, _find_field(path, reader, ["IntField"], data.group_field, "group")))
        )
    # FFCV's compiled code trusts these tables: a wrong entry would crash or hang a worker.
    table = reader.alloc_table
    sizes = dict(zip(table["ptr"].tolist(), table["size"].tolist(), strict=True))
    for row, (mode, width, height, start) in enumerate(images.tolist()):
        fits = start in sizes and start + sizes[start] <= reader.header["alloc_table_ptr"]
        is_whole = fits and (mode != RAW_MODE or sizes[start] == 3 * width * height)
        if not is_whole or not 0 < width * height <= MAX_PIXELS:
            raise InputError(f"{path}: not a whole .beton file (sample {row} is damaged). Write it again.")
    hashed = hash_large_file(path)
    names = [label_text(label, classes, data, path) for label in labels]
    listing = new_listing("beton", classes, data)
    listing.entries = [
        Entry(path, name, "train", groups[row], f"{row:09} {field}", row, 0, f"{hashed} {field} {row}")
        for row, name in enumerate(names)
    ]
    return listing
