"""Classifies any number of pictures, decoding the next batch while the model computes."""

import itertools
import numbers
import os
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from PIL import Image

from thawtune.spaces.errors import InputError
from thawtune.trainables.data.decode.arrays import array_to_image
from thawtune.trainables.data.decode.image import (
    UnreadableError,
    View,
    decode_to_view,
    resize_to_view,
    upright_rgb,
)
from thawtune.trainables.data.loaders.single_pass import batch_size, one_ahead
from thawtune.trainables.data.sources.folders import has_images, is_image_name, walk
from thawtune.trainables.data.sources.listing import Entry, ProgressTicker
from thawtune.trainables.inference.model_card import ModelCard

Picture = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor
OnUnreadable = Callable[[str, str], None]
Decoded = tuple[str | None, np.ndarray | UnreadableError]  # with its path, if it is a file


def warn(path: str, cause: str) -> None:
    warnings.warn(f"Cannot read {path}: {cause}.", stacklevel=2)


def _path(picture: Any) -> str | None:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else None


def pixels_of(picture: Picture, view: View) -> np.ndarray:
    if (path := _path(picture)) is not None:
        if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe would never end
            raise UnreadableError("not a regular file")
        return decode_to_view(Entry(path, "").read(), view)[0]
    return resize_to_view(
        upright_rgb(array_to_image(picture, "A picture", view.decoding.levels), view.decoding), view
    )[0]


def _check_folder(path: str | None) -> None:
    if path is not None and os.path.isdir(path) and not has_images(path):
        raise InputError(f"{path}: this folder holds no images.")


def _each(given: Any, may_nest: bool = True) -> Iterator[Picture]:
    is_array = isinstance(given, torch.Tensor) or (
        isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
    )
    if (path := _path(given)) is not None and os.path.isdir(path):
        _check_folder(path)
        yield from filter(is_image_name, walk(path))
    elif is_array and given.ndim == 4:
        yield from given
    elif is_array or path is not None or isinstance(given, Image.Image):
        yield given
    elif may_nest and isinstance(given, Iterable) and not isinstance(given, bytes):
        if isinstance(given, list | tuple):
            for item in given:  # before any work is done
                _check_folder(_path(item))
        for item in given:
            yield from _each(item, may_nest=False)
    else:
        raise InputError(f"Give paths, PIL images, arrays or tensors; got {reprlib.repr(given)}.")


def _decoded(pictures: Any, view: View) -> Iterator[list[Decoded]]:
    def read(picture: Picture) -> Decoded:
        try:
            return _path(picture), pixels_of(picture, view)
        except UnreadableError as error:
            return _path(picture), error

    def finish(item: str | Decoded) -> Decoded:
        return read(item) if isinstance(item, str) else item

    # What is no file is taken at once, since a camera's loop may fill the same array again.
    waiting = (path if (path := _path(item)) is not None else read(item) for item in _each(pictures))
    batches = iter(lambda: list(itertools.islice(waiting, batch_size(view))), [])
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        yield from map(list, one_ahead(pool.map(finish, batch) for batch in batches))


def stream(
    pictures: Any,
    card: ModelCard,
    score: Callable[[np.ndarray], torch.Tensor],
    top: int | None,
    on_unreadable: OnUnreadable,
) -> Iterator[dict[str, Any]]:
    """Yield a row for each picture, in their order."""
    if top is not None and (isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1):
        raise InputError(f"top: give a number of classes, 1 or more; got {top!r}.")
    ticker = ProgressTicker("Classifying images")
    done = 0
    rows: list[dict[str, Any]] = []  # they wait until one picture has been read
    for batch in _decoded(pictures, card.view):
        good = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
        answers = iter(card.problem.decode(score(np.stack(good)), top) if good else [])
        for path, pixels in batch:
            if isinstance(pixels, UnreadableError):
                on_unreadable(path or "a picture", str(pixels))
                answer = card.problem.no_answer(str(pixels), top)
            else:
                answer = next(answers)
            rows.append({"path": path} | answer)
        done += len(good)
        ticker.at(done)
        if done:
            yield from rows
            rows = []
    if rows:
        raise InputError(f"No image could be read. {rows[0]['path'] or 'The first'}: {rows[0]['error']}.")
