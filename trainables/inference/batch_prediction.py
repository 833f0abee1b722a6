"""Gives an answer for each of any number of pictures, in their order."""

import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from thawtune.spaces.errors import InputError
from thawtune.trainables.data.decode.image import UnreadableError, View
from thawtune.trainables.data.sources.listing import ProgressTicker
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.pictures import Pictures, decoded_batches
from thawtune.trainables.inference.predictor import Outputs

OnUnreadable = Callable[[str, str], None]


class _Result(NamedTuple):
    path: str | None
    value: Any  # None if the picture is unreadable
    error: str | None = None


def warn(path: str, cause: str) -> None:
    warnings.warn(f"Cannot read {path}: {cause}.", stacklevel=2)


def _results(
    pictures: Pictures,
    view: View,
    compute: Callable[[np.ndarray], Iterable[Any]],
    on_unreadable: OnUnreadable,
) -> Iterator[_Result]:
    """Yield what `compute` makes of each picture. It gets a batch of those that are readable."""
    ticker = ProgressTicker("Classifying images")
    done = 0
    results: list[_Result] = []  # they wait until one picture has been read
    for batch in decoded_batches(pictures, view):
        good = [pixels for _, pixels in batch if isinstance(pixels, np.ndarray)]
        values = iter(compute(np.stack(good)) if good else [])
        for path, pixels in batch:
            if isinstance(pixels, UnreadableError):
                on_unreadable(path or "a picture", str(pixels))
                results.append(_Result(path, None, str(pixels)))
            else:
                results.append(_Result(path, next(values)))
        done += len(good)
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
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `predict`."""
    if top is not None and (isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1):
        raise InputError(f"top: give a number of classes, 1 or more; got {top!r}.")

    def answers(pixels: np.ndarray) -> list[dict[str, Any]]:
        outputs = score(pixels)
        flags = [None] * len(pixels) if outputs.unknown is None else outputs.unknown.tolist()
        decoded = card.problem.decode(outputs.logits, top)
        return [answer | {"unknown": flag} for answer, flag in zip(decoded, flags, strict=True)]

    for path, answer, error in _results(pictures, card.view, answers, on_unreadable):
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
