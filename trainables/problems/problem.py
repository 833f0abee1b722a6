"""The interface for a kind of target. Training, the verdict, export and prediction all go through it.

Its modules import torch only inside functions, because reading a run folder must not need it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel

from thawtune.trainables.problems.calibration import Calibration
from thawtune.trainables.problems.scores import Scores

if TYPE_CHECKING:
    import torch

Answer = dict[str, Any]  # what a row of `predict` says of one image
LossFunction = Callable[["torch.Tensor", "torch.Tensor"], "torch.Tensor"]  # of outputs and targets


class Problem(BaseModel, ABC, frozen=True):
    """A run folder and an export store its fields.

    A label is the text that the data gives for an image. A target is a label as the loss takes it.
    """

    scores_type: ClassVar[type[Scores]]

    task: str
    classes: list[str]  # the name of each output of the model

    @abstractmethod
    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """Return the targets, with one row for each label."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Return a small whole number for each target. Splits and samples keep these in proportion."""

    @abstractmethod
    def warnings(self, train: np.ndarray, val: np.ndarray, metric: str) -> list[str]:
        """Return warnings about these targets, for a sweep that is judged by this metric."""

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
    def calibrate(self, scores: Any, precision: float, rescales: bool, drift: float) -> Calibration | None:
        """Fit a calibration on held-out scores. Return None if they do not allow one."""

    def at_best_temperature(self, scores: Any) -> Scores:
        """Return the scores for metrics, with the loss that the model has once it is calibrated."""
        for_metrics: Scores = scores.for_metrics()
        return for_metrics

    @abstractmethod
    def check_labels(self, labels: set[str]) -> None:
        """Raise an InputError if the model cannot be evaluated on these labels."""

    @abstractmethod
    def evaluate(
        self, labels: Sequence[str], outputs: np.ndarray, temperature: float, precision: float
    ) -> tuple[dict[str, Any], list[str]]:
        """Return the figures of `thawtune evaluate`, and notes on them."""

    @abstractmethod
    def decode(self, outputs: "torch.Tensor", top: int | None) -> list[Answer]:
        """Return the answer for each row of calibrated outputs."""

    @abstractmethod
    def no_answer(self, error: str, top: int | None) -> Answer:
        """Return what stands in place of the answer for an unreadable image."""

    @abstractmethod
    def script_source(self) -> str:
        """Return the lines of the model card's script that print the answer for `path` from `logits`."""
