"""The problem in which each image has exactly one class."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from thawtune.spaces.errors import first_few, suggest
from thawtune.trainables.problems.calibration import calibrate, fitted_temperature
from thawtune.trainables.problems.class_report import class_report
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.names import matched_names
from thawtune.trainables.problems.problem import Answer, Calibrated, Labels, LossFunction, Problem
from thawtune.trainables.problems.scores import Scores

if TYPE_CHECKING:
    import torch

# Classes are skewed if the largest is so many times the smallest, and has this share of all images.
_SKEW = 3
_DOMINANT = 0.4

_SCRIPT = """\
shares = np.exp(logits - logits.max())
probabilities = shares / shares.sum()
print(path, classes[int(probabilities.argmax())], float(probabilities.max()), *marks, sep="\\t")"""


def class_weights(weighting: str, counts: np.ndarray, device: str = "cpu") -> "torch.Tensor | None":
    """Return a weight for each class. Their mean over the images is 1, so the loss keeps its size."""
    import torch

    if weighting == "none":
        return None
    weights = np.maximum(counts, 1) ** (-1.0 if weighting == "balanced" else -0.5)
    return torch.tensor(weights * counts.sum() / (weights * counts).sum(), dtype=torch.float32, device=device)


def weights_of_classes(weighting: str, labels: np.ndarray, classes: int, device: str) -> "torch.Tensor":
    import torch

    weights = class_weights(weighting, np.bincount(labels, minlength=classes), device)
    return torch.ones(classes, device=device) if weights is None else weights


def weighted_loss(
    logits: "torch.Tensor", labels: "torch.Tensor", weights: "torch.Tensor | None", label_smoothing: float
) -> "torch.Tensor":
    """Return the mean cross-entropy, with each image weighed by its own class.

    PyTorch's weights would also multiply the smoothing's share of a rare class, until every image is taught
    that class. And its mean divides by the batch's weights, which would undo them in a small batch.
    """
    from torch.nn import functional

    losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
    return (losses if weights is None else losses * weights[labels]).mean()


class Multiclass(Problem, frozen=True):
    """A target is the index of a class."""

    scores_type: ClassVar[type[Scores]] = ClassScores
    nouns: ClassVar[tuple[str, str]] = ("class", "classes")

    task: Literal["multiclass"] = "multiclass"

    @property
    def key(self) -> list[str]:
        return self.classes

    def label_text(self, target: np.ndarray) -> str:
        return self.classes[int(target)]

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        indexes = {name: index for index, name in enumerate(self.classes)}
        return np.array([indexes[label] for label in labels])

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=len(self.classes))

    def warnings(self, train: np.ndarray, val: np.ndarray, metric: str) -> list[str]:
        counts = self.counts(train) + self.counts(val)
        is_skewed = counts.max() >= max(_SKEW * counts[counts > 0].min(), _DOMINANT * counts.sum())
        if metric != "val_accuracy" or not is_skewed:
            return []
        return [
            f"The classes are skewed: always answering '{self.classes[counts.argmax()]}' is right "
            f"{counts.max() / counts.sum():.0%} of the time, so accuracy may mislead. Consider "
            "search.metric: val_balanced_accuracy, and class_weights or sampling in the space."
        ]

    def loss_function(
        self, targets: np.ndarray, weighting: str, label_smoothing: float, device: str
    ) -> LossFunction:
        weights = class_weights(weighting, self.counts(targets), device)
        return functools.partial(weighted_loss, weights=weights, label_smoothing=label_smoothing)

    def score(self, ids: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> ClassScores:
        return ClassScores.of(ids, targets, outputs)

    def constant_model(self, like: ClassScores) -> tuple[str, ClassScores]:
        """Return the commonest class, and the scores of giving each class its share as its probability."""
        counts = np.bincount(like.labels, like.weights, len(self.classes))
        commonest = np.argsort(-counts, kind="stable")
        scores = ClassScores(
            ids=like.ids,
            labels=like.labels,
            weights=like.weights,
            predicted=np.full_like(like.labels, commonest[0]),
            in_top5=np.isin(like.labels, commonest[:5]),
            loss=-np.log(counts[like.labels] / counts.sum()),
        )
        return self.classes[commonest[0]], scores

    def mistakes(self, scores: ClassScores) -> list[tuple[int, dict[str, Any]]]:
        wrong = scores.take(np.flatnonzero(~scores.right))
        confidence = None
        order = np.argsort(-wrong.loss, kind="stable")
        if wrong.ranked is not None:
            confidence = wrong.confidence(len(self.classes))
            order = np.lexsort([-wrong.loss, -confidence])
        mistakes = []
        for place in order:
            description = {
                "label": self.classes[wrong.labels[place]],
                "predicted": self.classes[wrong.predicted[place]],
                "probability": None if confidence is None else float(confidence[place]),
                "label_probability": float(np.exp(-wrong.loss[place])),
            }
            mistakes.append((int(wrong.ids[place]), description))
        return mistakes

    def calibrate(
        self, scores: ClassScores, images: str, precision: float, rescales: bool, drift: float
    ) -> Calibrated | None:
        if scores.ranked is None:
            return None
        found = calibrate(scores, len(self.classes), precision, rescales, drift)
        sentences = [found.sentence(images), found.threshold.sentence]
        return Calibrated(self, sentences, found.model_dump(), found.temperature)

    def at_best_temperature(self, scores: ClassScores) -> ClassScores:
        if scores.ranked is None:
            return scores
        classes = len(self.classes)
        temperature = fitted_temperature(scores, classes)
        own_logit = scores.log_mass(classes) - scores.loss
        loss = scores.log_mass(classes, temperature) - own_logit / temperature
        return replace(scores.for_metrics(), loss=loss)

    def check_labels(self, labels: Labels) -> None:
        matched_names(set(labels.texts), self.classes, "class")

    def evaluate(
        self, labels: Labels, outputs: np.ndarray, temperature: float, precision: float
    ) -> tuple[dict[str, Any], list[str]]:
        indexes = matched_names(set(labels.texts), self.classes, "class")
        counts = Counter(label for label in labels.texts if label not in indexes)
        unknown = sorted(counts)
        notes = []
        if unknown:
            notes.append(
                f"The model has no class called {first_few(map(repr, unknown))}. Those {counts.total():,} "
                f"images count as wrong, and are left out of the loss. {suggest(unknown[0], self.classes)}"
            )
        for place, label in enumerate(unknown):
            indexes[label] = len(self.classes) + place
        targets = np.array([indexes[label] for label in labels.texts])
        return class_report(
            targets, outputs, self.classes + unknown, temperature, precision, labels.groups
        ), notes

    def activation(self, outputs: "torch.Tensor") -> "torch.Tensor":
        return outputs.softmax(1)

    def decode(self, outputs: "torch.Tensor", top: int | None) -> list[Answer]:
        order = outputs.argsort(dim=1, descending=True, stable=True)[:, : top or 1]
        probabilities = self.activation(outputs).gather(1, order)
        answers = []
        for indexes, shares in zip(order.tolist(), probabilities.tolist(), strict=True):
            likeliest = [
                {"label": self.classes[index], "probability": share}
                for index, share in zip(indexes, shares, strict=True)
            ]
            answers.append(likeliest[0] | {"top": likeliest} if top else likeliest[0])
        return answers

    def no_answer(self, error: str, top: int | None) -> Answer:
        answer: Answer = {"label": None, "probability": None, "error": error}
        if top:
            answer["top"] = []
        return answer

    def script_source(self) -> str:
        return _SCRIPT
