"""The problem in which each image has any number of tags."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from thawtune.spaces.errors import first_few, suggest
from thawtune.trainables.problems.named_values import label_values
from thawtune.trainables.problems.names import matched_names
from thawtune.trainables.problems.problem import Answer, Calibrated, Labels, LossFunction, Problem
from thawtune.trainables.problems.scaling import platt_scaling
from thawtune.trainables.problems.scores import Scores
from thawtune.trainables.problems.tag_calibration import (
    f1_threshold,
    safe_scaling,
    sure_tags_threshold,
    tags_calibration_error,
)
from thawtune.trainables.problems.tag_report import tag_report
from thawtune.trainables.problems.tag_scores import TagScores

if TYPE_CHECKING:
    import torch

_SCRIPT = """\
probabilities = np.exp(-np.logaddexp(0, -logits))
thresholds = {thresholds}
given = [tag for tag in np.argsort(-logits, kind="stable").tolist() if probabilities[tag] >= thresholds[tag]]
print(path, *(f"{{classes[tag]}}\\t{{probabilities[tag]}}" for tag in given), *marks, sep="\\t")"""


def presence_weights(weighting: str, targets: np.ndarray) -> np.ndarray:
    """Return for each tag how much more its presence weighs than its absence."""
    odds = np.maximum((targets == 0).sum(0), 1) / np.maximum((targets == 1).sum(0), 1)
    return np.asarray(odds ** {"none": 0.0, "sqrt": 0.5, "balanced": 1.0}[weighting])


def _targets(labels: Sequence[str], indexes: dict[str, int], count: int) -> np.ndarray:
    targets = np.zeros((len(labels), count), np.float32)
    for row, label in zip(targets, labels, strict=True):
        for name, value in label_values(label).items():
            row[indexes[name]] = np.nan if value is None else value
    return targets


class Multilabel(Problem, frozen=True):
    """A target has 1 for each tag that is present, 0 for each that is absent, and NaN where it is unknown."""

    scores_type: ClassVar[type[Scores]] = TagScores
    nouns: ClassVar[tuple[str, str]] = ("tag", "tags")
    needs_whole_image: ClassVar[bool] = True

    task: Literal["multilabel"] = "multilabel"
    rarest_first: list[int]  # the tags' indexes
    thresholds: list[float] | None = None  # of an export; without them, each is a half

    @classmethod
    def of(cls, tags: list[str], labels: Sequence[str]) -> "Multilabel":
        """`labels` are those of the training images."""
        counts = Counter(name for label in labels for name, value in label_values(label).items() if value)
        # A tag of a single image cannot be on both sides of a split, so it does not get a stratum.
        order = sorted(range(len(tags)), key=lambda tag: (counts[tags[tag]] < 2, counts[tags[tag]]))
        return cls(classes=tags, rarest_first=order)

    @property
    def summary(self) -> str:
        return f"Multi-label, with {self.counted} ({first_few(self.classes, 6)})"

    @property
    def _thresholds(self) -> list[float]:
        return self.thresholds or [0.5] * len(self.classes)

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return _targets(labels, {name: index for index, name in enumerate(self.classes)}, len(self.classes))

    def _names(self, is_chosen: np.ndarray) -> list[str]:
        return [self.classes[tag] for tag in np.flatnonzero(is_chosen)]

    def label_text(self, target: np.ndarray) -> str:
        return ", ".join(sorted(self._names(target == 1))) or "no tag"

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each image goes by its rarest tag. Images without a tag come last."""
        present = targets[:, self.rarest_first] == 1
        return np.where(present.any(1), present.argmax(1), len(self.classes))

    def split_keys(self, targets: np.ndarray) -> list[list[int]]:
        first_tag = len(self.classes) + 1  # after the strata
        return [
            [stratum, *(first_tag + np.flatnonzero(target == 1)).tolist()]
            for stratum, target in zip(self.strata(targets).tolist(), targets, strict=True)
        ]

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray((targets == 1).sum(0))

    def loss_function(
        self, targets: np.ndarray, weighting: str, label_smoothing: float, device: str
    ) -> LossFunction:
        import torch
        from torch.nn import functional

        weights = torch.tensor(presence_weights(weighting, targets), dtype=torch.float32, device=device)
        # Not each batch's own count, so that microbatches and ranks add up to the whole batch.
        known_share = float(np.mean(~np.isnan(targets)))

        def loss(logits: "torch.Tensor", labels: "torch.Tensor") -> "torch.Tensor":
            is_present = labels.nan_to_num()
            smoothed = is_present * (1 - label_smoothing) + label_smoothing / 2
            # PyTorch's `pos_weight` would also multiply the smoothing's share of a tag that is absent.
            own_weights = torch.where(is_present > 0, weights, 1.0) * ~labels.isnan()
            mean = functional.binary_cross_entropy_with_logits(logits.float(), smoothed, own_weights)
            return mean / known_share

        return loss

    def score(self, ids: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> TagScores:
        return TagScores.of(ids, targets, outputs)

    def constant_model(self, like: TagScores) -> tuple[str, TagScores]:
        """Return the tags that most images have, and the scores of giving each tag its share."""
        weights = np.ones(len(like.ids)) if like.weights is None else like.weights
        logits = np.log((weights @ (like.labels == 1) + 0.5) / (weights @ (like.labels == 0) + 0.5))
        scores = TagScores.of(like.ids, like.labels, np.tile(logits, (len(like.ids), 1)))
        return self.label_text(logits >= 0), replace(scores, weights=like.weights)

    def mistakes(self, scores: TagScores) -> list[tuple[int, dict[str, Any]]]:
        wrong = scores.take(np.flatnonzero(scores.errors))
        wrong = wrong.take(np.argsort(-wrong.loss, kind="stable"))
        columns = {
            "labels": wrong.labels == 1,
            "predicted": wrong.logits >= 0,
            "missed": wrong.missed,
            "extra": wrong.extra,
        }
        return [
            (sample, {key: self._names(tags[place]) for key, tags in columns.items()})
            for place, sample in enumerate(wrong.ids.tolist())
        ]

    def calibrate(
        self, scores: TagScores, images: str, precision: float, rescales: bool, drift: float
    ) -> Calibrated:
        from scipy.special import expit

        labels = scores.labels
        scaling = safe_scaling(scores.logits, labels, drift, scores.groups) if rescales else None
        before = expit(scores.logits.astype(float))
        after = before if scaling is None else expit(scaling.of(scores.logits))
        thresholds = [f1_threshold(*pair, scores.groups) for pair in zip(after.T, labels.T, strict=True)]
        sure = sure_tags_threshold(after, labels, precision, scores.groups)
        errors = [tags_calibration_error(probabilities, labels) for probabilities in (before, after)]
        measured = f"on {len(labels):,} {images}"
        if np.array_equal(before, after):
            scaling = None
            first = (
                f"Its probabilities are left as they were trained. Their calibration error is {errors[0]:.4f}"
            )
        else:
            first = f"Scaling each tag takes the calibration error from {errors[0]:.4f} to {errors[1]:.4f}"
        sentences = [
            f"{first}, {measured}.",
            f"Each tag is given from the probability with its best F1: {min(thresholds):.2f} to "
            f"{max(thresholds):.2f}.",
            sure.sentence_for_tags,
        ]
        figures = {
            "images": len(labels),
            "error_before": errors[0],
            "error_after": errors[1],
            "scaling": scaling and scaling._asdict(),
            "threshold": sure.model_dump(exclude={"coverage"}),
        }
        return Calibrated(
            self.model_copy(update={"thresholds": thresholds}), sentences, figures, 1.0, scaling
        )

    def at_best_temperature(self, scores: TagScores) -> TagScores:
        logits = platt_scaling(scores.logits, scores.labels, 1.0).of(scores.logits)
        loss = TagScores.of(scores.ids, scores.labels, logits).loss
        return TagScores(**scores.arrays() | {"loss": loss})

    def _matched(self, labels: Labels) -> tuple[dict[str, int], list[str]]:
        """Return the index of each tag that the model has, and the names of the others."""
        names = {name for label in set(labels.texts) for name in label_values(label)}
        names.update(labels.columns or ())
        indexes = matched_names(names, self.classes, "tag") if names else {}
        return indexes, sorted(names - indexes.keys())

    def check_labels(self, labels: Labels) -> None:
        self._matched(labels)

    def evaluate(
        self, labels: Labels, outputs: np.ndarray, temperature: float, precision: float
    ) -> tuple[dict[str, Any], list[str]]:
        indexes, others = self._matched(labels)
        count = len(self.classes)
        # All other tags share one more column, which is then dropped.
        targets = _targets(labels.texts, indexes | dict.fromkeys(others, count), count + 1)[:, :count]
        notes = []
        if others:
            notes.append(
                f"Not scored, as the model has no such tag: {first_few(map(repr, others))}. "
                f"{suggest(others[0], self.classes)}"
            )
        lacking = sorted(set(range(count)) - set(indexes.values()))
        if labels.columns is not None and lacking:
            targets[:, lacking] = np.nan
            names = first_few(repr(self.classes[tag]) for tag in lacking)
            notes.append(f"Not scored, as the data has no column for them: {names}.")
        return tag_report(targets, outputs, self.classes, self._thresholds, precision, labels.groups), notes

    def activation(self, outputs: "torch.Tensor") -> "torch.Tensor":
        return outputs.sigmoid()

    def decode(self, outputs: "torch.Tensor", top: int | None) -> list[Answer]:
        thresholds = self._thresholds
        orders = outputs.argsort(dim=1, descending=True, stable=True).tolist()
        answers = []
        for order, shares in zip(orders, self.activation(outputs).tolist(), strict=True):
            answer: Answer = {
                "labels": [self.classes[tag] for tag in order if shares[tag] >= thresholds[tag]],
                "probabilities": dict(zip(self.classes, shares, strict=True)),
            }
            if top:
                answer["top"] = [{"label": self.classes[t], "probability": shares[t]} for t in order[:top]]
            answers.append(answer)
        return answers

    def no_answer(self, error: str, top: int | None) -> Answer:
        answer: Answer = {"labels": None, "probabilities": None, "error": error}
        if top:
            answer["top"] = []
        return answer

    def script_source(self) -> str:
        return _SCRIPT.format(thresholds=self._thresholds)
