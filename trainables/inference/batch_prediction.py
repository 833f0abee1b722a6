"""Gives an answer for each of any number of pictures, in their order."""

import numbers
import os
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from thawtune.spaces.errors import InputError
from thawtune.trainables.cluster.spreading import helpers_at, spread
from thawtune.trainables.data.decode.image import UnreadableError, View
from thawtune.trainables.data.loaders.single_pass import CHUNK, check_is_visible
from thawtune.trainables.data.sources.listing import ProgressTicker
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.pictures import Pictures, decoded_batches, each_picture, path_of
from thawtune.trainables.inference.predictor import Outputs

OnUnreadable = Callable[[str, str], None]
Compute = Callable[[np.ndarray], Iterable[Any]]


class _Result(NamedTuple):
    path: str | None
    value: Any  # None if the picture is unreadable
    error: str | None = None


def warn(path: str, cause: str) -> None:
    warnings.warn(f"Cannot read {path}: {cause}.", stacklevel=2)


def _batches(pictures: Pictures, view: View, compute: Compute) -> Iterator[list[_Result]]:
    """Yield what `compute` makes of each picture. It gets a batch of those that are readable."""
    for batch in decoded_batches(pictures, view):
        good = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
        values = iter(compute(np.stack(good)) if good else [])
        yield [
            _Result(path, None, str(pixels))
            if isinstance(pixels, UnreadableError)
            else _Result(path, next(values))
            for path, pixels in batch
        ]


@dataclass(frozen=True)
class _FilesPass:
    """Takes a chunk of absolute paths to their results."""

    view: View
    compute: Compute
    visible: str  # a file that the driver sees

    def __call__(self, paths: list[str]) -> list[_Result]:
        check_is_visible(self.visible)
        return [result for batch in _batches(paths, self.view, self.compute) for result in batch]


def _batches_with_cluster(
    pictures: Pictures, view: View, compute: Compute, address: str
) -> Iterator[list[_Result]]:
    paths = []
    for picture in each_picture(pictures):
        if (path := path_of(picture)) is None:
            raise InputError(
                f"address: a cluster reads files, so give their paths; got {reprlib.repr(picture)}."
            )
        paths.append(path)
    given = [paths[start : start + CHUNK] for start in range(0, len(paths), CHUNK)]
    chunks = [list(map(os.path.abspath, chunk)) for chunk in given]
    visible = os.path.abspath(next(filter(os.path.isfile, paths), os.sep))
    with helpers_at(address) as helpers:
        for results, own in zip(
            spread(_FilesPass(view, compute, visible), chunks, helpers), given, strict=True
        ):
            yield [result._replace(path=path) for result, path in zip(results, own, strict=True)]


def _results(
    pictures: Pictures, view: View, compute: Compute, on_unreadable: OnUnreadable, address: str | None = None
) -> Iterator[_Result]:
    ticker = ProgressTicker("Classifying images")
    done = 0
    results: list[_Result] = []  # they wait until one picture has been read
    if address is None:
        batches = _batches(pictures, view, compute)
    else:
        batches = _batches_with_cluster(pictures, view, compute, address)
    for batch in batches:
        for result in batch:
            if result.error is not None:
                on_unreadable(result.path or "a picture", result.error)
        results += batch
        done += sum(result.error is None for result in batch)
        ticker.at(done)
        if done:
            yield from results
            results = []
    if results:
        raise InputError(f"No image could be read. {results[0].path or 'The first'}: {results[0].error}.")


def stream(
    pictures: Pictures,
    card: ModelCard,
    score: Callable[[np.ndarray], Outputs],
    top: int | None,
    on_unreadable: OnUnreadable,
    address: str | None,
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `predict`."""
    if top is not None and (isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1):
        raise InputError(f"top: give a number of classes, 1 or more; got {top!r}.")

    def answers(pixels: np.ndarray) -> list[dict[str, Any]]:
        outputs = score(pixels)
        flags = [None] * len(pixels) if outputs.unknown is None else outputs.unknown.tolist()
        decoded = card.problem.decode(outputs.logits, top)
        return [answer | {"unknown": flag} for answer, flag in zip(decoded, flags, strict=True)]

    for path, answer, error in _results(pictures, card.view, answers, on_unreadable, address):
        if error is not None:
            answer = card.problem.no_answer(error, top) | {"unknown": None}
        yield {"path": path} | answer


def as_array(pictures: Pictures, view: View, compute: Callable[[np.ndarray], torch.Tensor]) -> np.ndarray:
    """Return a row of what `compute` gives for each picture. That of an unreadable one is NaN."""
    rows = [result.value for result in _results(pictures, view, lambda pixels: compute(pixels).numpy(), warn)]
    readable = next((row for row in rows if row is not None), None)
    if readable is None:  # no picture was given, but the array still has its columns
        return compute(np.zeros((1, view.side, view.side, 3), np.uint8)).numpy()[:0]
    return np.stack([np.full_like(readable, np.nan) if row is None else row for row in rows])
