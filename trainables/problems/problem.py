"""The interface for a kind of target. Training, the verdict, export and prediction all go through it.

Its modules import torch only inside functions, because reading a run folder must not need it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel

from thawtune.trainables.problems.scaling import Scaling
from thawtune.trainables.problems.scores import Scores

if TYPE_CHECKING:
    import torch

Answer = dict[str, Any]  # what a row of `predict` says of one image
LossFunction = Callable[["torch.Tensor", "torch.Tensor"], "torch.Tensor"]  # of outputs and targets


def for_training(targets: np.ndarray) -> np.ndarray:
    """Return targets in the type that a loss takes."""
    return targets.astype(np.float32) if targets.dtype == np.float64 else targets


class Labels(NamedTuple):
    """The labels of some images, as a listing has them."""

    texts: Sequence[str]
    columns: Sequence[str] | None = None  # where each tag has one, so that any other tag is unknown
    groups: np.ndarray | None = None  # a number that relatives share, if any of the images are related


class Calibrated(NamedTuple):
    """What an export learns from held-out scores."""

    problem: "Problem"  # with its thresholds or intervals
    sentences: list[str]
    figures: dict[str, Any]
    temperature: float = 1.0
    scaling: Scaling | None = None


class Problem(BaseModel, ABC, frozen=True):
    """A run folder and an export store its fields.

    A label is the text that the data gives for an image. A target is a label as the loss takes it.
    """

    scores_type: ClassVar[type[Scores]]
    nouns: ClassVar[tuple[str, str]]  # for one output and for several
    needs_whole_image: ClassVar[bool] = False  # so by default no part of it is cropped off
    allows_augmentation: ClassVar[bool] = True  # else a flip or a distortion may change the answer
    idle_keys: ClassVar[tuple[str, ...]] = ()  # of a config, which can have no effect

    task: str
    classes: list[str]  # the name of each output of the model

    @property
    def counted(self) -> str:
        """The number of outputs, as in `5 classes`."""
        one, several = self.nouns
        return f"{len(self.classes):,} {one if len(self.classes) == 1 else several}"

    @property
    def summary(self) -> str:
        return self.counted

    @property
    def key(self) -> Any:
        """What an epoch's key takes in, beside the targets."""
        return self.model_dump()

    @property
    def spreads(self) -> dict[str, float]:
        """How much the values of each numeric output vary, which decides how many digits are shown."""
        return {}

    @property
    def scaling(self) -> Scaling | None:
        """What turns the trained network's outputs into the user's units, if anything."""
        return None

    @abstractmethod
    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """Return the targets, with one row for each label."""

    @abstractmethod
    def label_text(self, target: np.ndarray) -> str:
        """Return one image's target in words."""

    @abstractmethod
    def counts(self, targets: np.ndarray) -> np.ndarray:
        """Return for each output the number of images that show it."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Return a small whole number for each target. Splits and samples keep these in proportion."""

    def split_keys(self, targets: np.ndarray) -> list[list[int]]:
        """Return each target's stratum, and then numbers for whatever else both sides of a split need."""
        return [[stratum] for stratum in self.strata(targets).tolist()]

    def warnings(self, train: np.ndarray, val: np.ndarray, metric: str) -> list[str]:
        """Return warnings about these targets, for a sweep that is judged by this metric."""
        return []

    @abstractmethod
    def loss_function(
        self, targets: np.ndarray, weighting: str, label_smoothing: float, device: str
    ) -> LossFunction:
        """Return the mean loss of a batch, for training on these targets."""

    @abstractmethod
    def score(self, ids: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> Scores:
        """Score the model's outputs for one batch."""

    @abstractmethod
    def constant_model(self, like: Any) -> tuple[str, Scores]:
        """Return the answer and the scores of the best model that ignores the images of these scores."""

    @abstractmethod
    def mistakes(self, scores: Any) -> list[tuple[int, dict[str, Any]]]:
        """Return the id and a description of each image that the model got wrong, the worst first."""

    @abstractmethod
    def calibrate(
        self, scores: Any, images: str, precision: float, rescales: bool, drift: float
    ) -> Calibrated | None:
        """Fit a calibration on held-out scores, which `images` describes. None if they do not allow one."""

    def at_best_temperature(self, scores: Any) -> Scores:
        """Return the scores for metrics, with the loss that the model has once it is calibrated."""
        for_metrics: Scores = scores.for_metrics()
        return for_metrics

    @abstractmethod
    def check_labels(self, labels: Labels) -> None:
        """Raise an InputError if the model cannot be evaluated on these labels."""

    @abstractmethod
    def evaluate(
        self, labels: Labels, outputs: np.ndarray, temperature: float, precision: float
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the figures of `thawtune evaluate`, and notes on them."""

    @abstractmethod
    def activation(self, outputs: "torch.Tensor") -> "torch.Tensor":
        """Return the probabilities or the values that calibrated outputs stand for."""

    @abstractmethod
    def decode(self, outputs: "torch.Tensor", top: int | None) -> list[Answer]:
        """Return the answer for each row of calibrated outputs."""

    @abstractmethod
    def no_answer(self, error: str, top: int | None) -> Answer:
        """Return what stands in place of the answer for an unreadable image."""

    @abstractmethod
    def script_source(self) -> str:
        """Return the lines of the card's script that print `path`, its answer from `logits`, and `marks`."""
