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
from thawtune.trainables.data.arrays import as_image
from thawtune.trainables.data.folders import has_images, is_image_name, walk
from thawtune.trainables.data.listing import Entry, Ticker
from thawtune.trainables.data.pictures import UnreadableError, View, fitted, upright_rgb, viewed
from thawtune.trainables.data.streaming import batch_size, one_ahead
from thawtune.trainables.inference.card import ModelCard

Picture = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor
OnUnreadable = Callable[[str, str], None]


def warn(path: str, cause: str) -> None:
    warnings.warn(f"Skipping {path}: {cause}.", stacklevel=2)


def _path(picture: Any) -> str | None:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else None


def pixels_of(picture: Picture, view: View) -> np.ndarray:
    if (path := _path(picture)) is not None:
        if os.path.exists(path) and not os.path.isfile(path):  # reading a pipe would never end
            raise UnreadableError("not a regular file")
        return viewed(Entry(path, "").read(), view)[0]
    return fitted(upright_rgb(as_image(picture, "A picture", view.levels), view.levels), view)[0]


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
        for item in given if isinstance(given, list | tuple) else ():  # before any work is done
            _check_folder(_path(item))
        for item in given:
            yield from _each(item, may_nest=False)
    else:
        raise InputError(f"Give paths, PIL images, arrays or tensors; got {reprlib.repr(given)}.")


def _decoded(pictures: Any, view: View) -> Iterator[list[tuple[str | None, np.ndarray | UnreadableError]]]:
    def read(item: str | np.ndarray) -> tuple[str | None, np.ndarray | UnreadableError]:
        try:
            return (item, pixels_of(item, view)) if isinstance(item, str) else (None, item)
        except UnreadableError as error:
            return str(item), error

    # What is no file is taken at once, since a camera's loop may fill the same array again.
    waiting = (
        path if (path := _path(item)) is not None else pixels_of(item, view) for item in _each(pictures)
    )
    batches = iter(lambda: list(itertools.islice(waiting, batch_size(view))), [])
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        yield from map(list, one_ahead(pool.map(read, batch) for batch in batches))


def stream(
    pictures: Any,
    card: ModelCard,
    score: Callable[[np.ndarray], torch.Tensor],
    top: int | None,
    on_unreadable: OnUnreadable,
) -> Iterator[dict[str, Any]]:
    if top is not None and (isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1):
        raise InputError(f"top: give a number of classes, 1 or more; got {top!r}.")
    ticker, done, skipped = Ticker("Classifying images"), 0, ""
    for batch in _decoded(pictures, card.view):
        for path, cause in batch:
            if isinstance(cause, UnreadableError):
                skipped = skipped or f"{path}: {cause}"
                on_unreadable(str(path), str(cause))
        if good := [(path, pixels) for path, pixels in batch if isinstance(pixels, np.ndarray)]:
            logits = score(np.stack([pixels for _, pixels in good]))
            order = logits.argsort(dim=1, descending=True, stable=True)[:, : top or 1]
            rows = zip(good, order.tolist(), logits.softmax(1).gather(1, order).tolist(), strict=True)
            for (path, _), indexes, shares in rows:
                best = [
                    {"label": card.classes[i], "probability": p} for i, p in zip(indexes, shares, strict=True)
                ]
                yield {"path": path} | best[0] | ({"top": best} if top else {})
        ticker.at(done := done + len(good))
    if skipped and not done:
        raise InputError(f"No image could be read. {skipped}.")
