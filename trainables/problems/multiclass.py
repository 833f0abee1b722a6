"""The problem in which each image has exactly one class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from thawtune.spaces.errors import InputError, first_few, suggest
from thawtune.spaces.section import normalize_unicode, normalize_word
from thawtune.trainables.problems.calibration import Calibration, calibrate, fitted_temperature
from thawtune.trainables.problems.class_report import class_report
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.problem import Answer, LossFunction, Problem
from thawtune.trainables.problems.scores import Scores

if TYPE_CHECKING:
    import torch

# Classes are skewed if the largest is so many times the smallest, and has this share of all images.
_SKEW = 3
_DOMINANT = 0.4

_SCRIPT = """\
shares = np.exp(logits - logits.max())
probabilities = shares / shares.sum()
print(path, classes[int(probabilities.argmax())], float(probabilities.max()), sep="\\t")"""


def class_weights(weighting: str, counts: np.ndarray, device: str = "cpu") -> "torch.Tensor | None":
    """Return a weight for each class. Their mean over the images is 1, so the loss keeps its size."""
    import torch

    if weighting == "none":
        return None
    weights = np.maximum(counts, 1) ** (-1.0 if weighting == "balanced" else -0.5)
    return torch.tensor(weights * counts.sum() / (weights * counts).sum(), dtype=torch.float32, device=device)


def _loose(name: str) -> str:
    """Return a name without its letter case, separators and leading zeros."""
    if name.isdecimal():
        return name.lstrip("0")
    return str(normalize_word(normalize_unicode(name).casefold()))


class Multiclass(Problem, frozen=True):
    """A target is the index of a class."""

    scores_type: ClassVar[type[Scores]] = ClassScores

    task: Literal["multiclass"] = "multiclass"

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
        from torch.nn import functional

        weights = class_weights(weighting, self.counts(targets), device)

        def loss(logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
            # PyTorch's own mean divides by the batch's weights, which would undo them in a small batch.
            losses = functional.cross_entropy(
                logits, labels, weights, reduction="none", label_smoothing=label_smoothing
            )
            return losses.mean()

        return loss

    def score(self, ids: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> ClassScores:
        return ClassScores.of(ids, targets, outputs)

    def constant_model(self, like: ClassScores) -> tuple[str, ClassScores]:
        """Return the commonest class, and the scores of giving each class its share as its probability."""
        counts = self.counts(like.labels)
        commonest = np.argsort(-counts, kind="stable")
        scores = ClassScores(
            ids=like.ids,
            labels=like.labels,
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
        self, scores: ClassScores, precision: float, rescales: bool, drift: float
    ) -> Calibration | None:
        if scores.ranked is None:
            return None
        return calibrate(scores, len(self.classes), precision, rescales, drift)

    def at_best_temperature(self, scores: ClassScores) -> ClassScores:
        if scores.ranked is None:
            return scores
        classes = len(self.classes)
        temperature = fitted_temperature(scores, classes)
        own_logit = scores.log_mass(classes) - scores.loss
        loss = scores.log_mass(classes, temperature) - own_logit / temperature
        return replace(scores.for_metrics(), loss=loss)

    def check_labels(self, labels: set[str]) -> None:
        self._matched(labels)

    def _matched(self, labels: set[str]) -> dict[str, int]:
        """Return the class of each label that the model has. Its spelling may differ, unless ambiguously."""
        exact = {name: index for index, name in enumerate(self.classes)}
        similar = defaultdict(list)
        for index, name in enumerate(self.classes):
            similar[_loose(name)].append(index)
        matches = {}
        for label in sorted(labels):
            matches[label] = [exact[label]] if label in exact else similar[_loose(label)]
        ambiguous = [label for label, indexes in matches.items() if len(indexes) > 1]
        if ambiguous or not any(matches.values()):
            unknown = ambiguous or list(matches)
            hint = suggest(unknown[0], self.classes)
            if all(map(str.isdecimal, labels)) and not any(map(str.isdecimal, self.classes)):
                hint = "If the labels are indexes, list their names in order under data.classes."
            raise InputError(f"data: the model has no class called {first_few(map(repr, unknown))}. {hint}")
        return {label: indexes[0] for label, indexes in matches.items() if indexes}

    def evaluate(
        self, labels: Sequence[str], outputs: np.ndarray, temperature: float, precision: float
    ) -> tuple[dict[str, Any], list[str]]:
        indexes = self._matched(set(labels))
        counts = Counter(label for label in labels if label not in indexes)
        unknown = sorted(counts)
        notes = []
        if unknown:
            notes.append(
                f"The model has no class called {first_few(map(repr, unknown))}. Those {counts.total():,} "
                f"images count as wrong, and are left out of the loss. {suggest(unknown[0], self.classes)}"
            )
        for place, label in enumerate(unknown):
            indexes[label] = len(self.classes) + place
        targets = np.array([indexes[label] for label in labels])
        return class_report(targets, outputs, self.classes + unknown, temperature, precision), notes

    def decode(self, outputs: "torch.Tensor", top: int | None) -> list[Answer]:
        order = outputs.argsort(dim=1, descending=True, stable=True)[:, : top or 1]
        probabilities = outputs.softmax(1).gather(1, order)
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
