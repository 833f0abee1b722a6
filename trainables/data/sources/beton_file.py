"""Opens FFCV's .beton files, and lists their samples."""

import os
from types import ModuleType
from typing import Any

import numpy as np

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode.rgb import MAX_PIXELS
from thawtune.trainables.data.sources.datasets import class_name
from thawtune.trainables.data.sources.file_hashes import hash_large_file
from thawtune.trainables.data.sources.listing import Entry, Listing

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


def _find_field(path: str, reader: Any, kind: str, given: str | None, role: str) -> str:
    names = [name for name, handler in reader.handlers.items() if type(handler).__name__ == kind]
    found = [name for name in names if name == (given or role)] or ([] if given else names)
    if len(found) != 1:
        raise InputError(
            f"data.{role}_field: name one {kind} of {path}. It has: {first_few(names) or 'none'}."
        )
    return str(found[0])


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
    field = _find_field(path, reader, "RGBImageField", data.image_field, "image")
    images = read_column(reader, field)
    labels = read_column(reader, _find_field(path, reader, "IntField", data.label_field, "label"))
    groups = [""] * len(labels)
    if data.group_field and data.finds_groups:
        groups = list(
            map(str, read_column(reader, _find_field(path, reader, "IntField", data.group_field, "group")))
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
    names = [class_name(n, classes, path) for n in labels.tolist()]
    entries = [
        Entry(path, name, "train", groups[row], f"{row:09} {field}", row, 0, f"{hashed} {field} {row}")
        for row, name in enumerate(names)
    ]
    return Listing("beton", entries, None if classes is None else list(classes))
