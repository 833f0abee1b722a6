"""A model's result on each image of a split. Each kind of problem has a subclass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np
import safetensors.numpy

from thawtune.spaces.errors import InputError
from thawtune.trainables.io.formats import VERSIONS
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.independence import independent_count, proportional_places

S = TypeVar("S", bound="Scores")


@dataclass(frozen=True, kw_only=True)
class Scores(ABC):
    """Every field is an array with one row for each image, in the order of their ids."""

    task: ClassVar[str]
    higher_is_better: ClassVar[dict[str, bool]]  # for each metric
    default_metric: ClassVar[str]
    # The metrics in which guessing at random scores higher than always giving one answer.
    rewards_guessing: ClassVar[tuple[str, ...]] = ()

    ids: np.ndarray
    labels: np.ndarray  # as `Problem.encode` gives them
    loss: np.ndarray
    # A number that an image shares with its relatives. The run folder has those, so they are not written.
    groups: np.ndarray | None = None
    # For how many images of the whole data each one stands, where a sample has rare classes too often.
    weights: np.ndarray | None = None

    @classmethod
    def bounds(cls, metric: str) -> tuple[float, float]:
        """Return the least and the greatest value that a metric can have."""
        return (0.0, math.inf) if metric == "loss" else (0.0, 1.0)

    @property
    @abstractmethod
    def errors(self) -> np.ndarray:
        """How wrong the answer for each image is. It is 0 for a right one."""

    @abstractmethod
    def metric(self, name: str) -> float:
        """Return one of the metrics in `higher_is_better`."""

    def mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of a value for each image."""
        return float(np.average(values, weights=self.weights))

    @property
    def independent_count(self) -> float:
        return independent_count(len(self.ids), self.groups, self.weights)

    def in_proportion(self: S) -> S:
        """Return the scores of a part of the images, which needs no weights to stand for the whole data."""
        if self.weights is None:
            return self
        return replace(self.take(proportional_places(self.weights)), weights=None)

    def metrics(self) -> dict[str, float]:
        return {name: self.metric(name) for name in self.higher_is_better}

    def for_metrics(self: S) -> S:
        """Return these scores without the large arrays that no metric needs, so that `take` is quick."""
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that are set."""
        return {name: values for name, values in vars(self).items() if values is not None}

    def take(self: S, positions: np.ndarray) -> S:
        return type(self)(**{name: values[positions] for name, values in self.arrays().items()})

    def write(self, folder: Folder, name: str) -> int:
        """Write the scores, and return the size of the file."""
        arrays = self.arrays()
        arrays.pop("groups", None)
        content = safetensors.numpy.save(arrays, {"format": str(VERSIONS["scores"]), "task": self.task})
        folder.write(name, content)
        return len(content)


def check_mode(metric: str, mode: str, higher_is_better: Mapping[str, bool], key: str) -> None:
    """Refuse a mode that would look for the worst model by one of these metrics."""
    if metric in higher_is_better and mode == ("min" if higher_is_better[metric] else "max"):
        better = "higher" if higher_is_better[metric] else "lower"
        raise InputError(
            f"{key}: a {better} val_{metric} is better, so {mode} would choose the worst trial. Leave it out."
        )


def join_scores(parts: list[S]) -> S:
    """Join the scores of several batches, and sort them by id."""
    if any(part.weights is not None for part in parts):
        parts = [p if p.weights is not None else replace(p, weights=np.ones(len(p.ids))) for p in parts]
    first = parts[0]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in first.arrays()}
    whole = type(first)(**arrays)
    return whole.take(np.argsort(whole.ids))
