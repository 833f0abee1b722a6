"""Takes pictures in the forms that callers have them, and decodes the next batch while the model computes."""

import itertools
import math
import os
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import is_data_frame
from thawtune.trainables.data.decode.arrays import array_to_image
from thawtune.trainables.data.decode.image import (
    MAX_FILE_BYTES,
    UnreadableError,
    View,
    decoded,
    resize_to_view,
    upright_rgb,
)
from thawtune.trainables.data.loaders.decoded import one_ahead
from thawtune.trainables.data.loaders.single_pass import batch_size
from thawtune.trainables.data.sources.folders import has_images, is_image_name, walk
from thawtune.trainables.data.sources.listing import Entry, reading_threads

Picture = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray | torch.Tensor
Pictures = Picture | Iterable[Picture]
_CONTENT = (bytes, bytearray, memoryview)


class Decoded(NamedTuple):
    path: str | None  # if it is a file
    pixels: np.ndarray | UnreadableError


def path_of(picture: Any) -> str | None:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else None


def _is_file_object(picture: Any) -> bool:
    return callable(getattr(picture, "read", None))


def _is_missing(cell: Any) -> bool:
    pandas = sys.modules.get("pandas")
    is_nan = isinstance(cell, float) and math.isnan(cell)
    return cell is None or is_nan or (pandas is not None and cell is pandas.NA)


def _read(file: Any) -> bytes:
    """Read a file object from its start, as Pillow does."""
    if _is_file_object(getattr(file, "file", None)):  # Starlette's uploads, whose own `read` is asynchronous
        file = file.file
    if getattr(file, "seekable", bool)():
        file.seek(0)
    try:
        content = file.read(MAX_FILE_BYTES + 1)
    except UnicodeDecodeError:
        content = None
    if not isinstance(content, bytes):
        raise InputError(f"Open an image file in binary mode, with 'rb'; got {reprlib.repr(file)}.")
    return content


def _content(picture: Any) -> bytes | None:
    """Return the bytes of an image file, or None for a picture that is decoded already."""
    if _is_missing(picture):
        raise UnreadableError("it is missing")
    if (path := path_of(picture)) is not None:
        if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe would never end
            raise UnreadableError("not a regular file")
        return Entry(path, "").read()
    if not isinstance(picture, _CONTENT) and not _is_file_object(picture):
        return None
    content = bytes(picture) if isinstance(picture, _CONTENT) else _read(picture)
    if len(content) > MAX_FILE_BYTES:
        raise UnreadableError(f"more than {MAX_FILE_BYTES:,} bytes")
    return content


def with_image(picture: Picture, view: View, use: Callable[[Image.Image], Any]) -> Any:
    """Return what `use` makes of the whole picture, in upright RGB."""
    content = _content(picture)
    if content is None:
        return use(upright_rgb(array_to_image(picture, "A picture", view.decoding.levels), view.decoding))
    with decoded(content, view.side, view.decoding) as image:
        return use(image)


def pixels_of(picture: Picture, view: View) -> np.ndarray:
    pixels: np.ndarray = with_image(picture, view, lambda image: resize_to_view(image, view)[0])
    return pixels


def _check_folder(path: str | None) -> None:
    if path is not None and os.path.isdir(path) and not has_images(path):
        raise InputError(f"{path}: this folder holds no images.")


def _is_array(given: Any) -> bool:
    return isinstance(given, torch.Tensor) or (isinstance(given, np.ndarray) and given.dtype.kind in "biuf")


def _pictures_of(item: Any) -> Iterable[Picture] | None:
    """Return the pictures of a folder or a batch, or the one that this is. None for anything else."""
    if (path := path_of(item)) is not None and os.path.isdir(path):
        _check_folder(path)
        return filter(is_image_name, walk(path))
    if _is_array(item):
        return item if item.ndim == 4 else [item]
    if path is not None or isinstance(item, (*_CONTENT, Image.Image)) or _is_file_object(item):
        return [item]
    if isinstance(item, Mapping) and item.keys() == {"bytes", "path"}:  # a cell of the Hub's Parquet files
        return [item["bytes"] or item["path"]]
    return None


def _refusal(given: Any) -> InputError:
    forms = "paths, bytes, file objects, PIL images, arrays or tensors"
    return InputError(f"Give {forms}; got {reprlib.repr(given)}.")


def each_picture(given: Any) -> Iterator[Picture]:
    if is_data_frame(given):
        raise InputError("Give the DataFrame's column of images, as in frame['path'].")
    if (pictures := _pictures_of(given)) is not None:
        yield from pictures
        return
    if not isinstance(given, Iterable):
        raise _refusal(given)
    if isinstance(given, list | tuple):
        for item in given:  # before any work is done
            _check_folder(path_of(item))
    for item in given:
        pictures = [item] if _is_missing(item) else _pictures_of(item)
        if pictures is None:
            raise _refusal(item)
        yield from pictures


def decoded_batches(pictures: Pictures, view: View) -> Iterator[list[Decoded]]:
    def read(picture: Picture) -> Decoded:
        try:
            return Decoded(path_of(picture), pixels_of(picture, view))
        except UnreadableError as error:
            return Decoded(path_of(picture), error)

    def finish(item: Picture | Decoded) -> Decoded:
        return item if isinstance(item, Decoded) else read(item)

    # What can change is taken at once, since a camera's loop may fill the same array again.
    waiting = (
        item if isinstance(item, str | os.PathLike | bytes) else read(item) for item in each_picture(pictures)
    )
    batches = iter(lambda: list(itertools.islice(waiting, batch_size(view))), [])
    with ThreadPoolExecutor(reading_threads()) as pool:
        yield from map(list, one_ahead(pool.map(finish, batch) for batch in batches))
