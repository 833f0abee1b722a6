"""The problem in which each image has one number or several."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel

from thawtune.spaces.errors import InputError, first_few
from thawtune.trainables.problems.independence import conformal_rank, independent_count
from thawtune.trainables.problems.named_values import label_values
from thawtune.trainables.problems.names import matched_names
from thawtune.trainables.problems.number_scores import (
    EXACT_DIGITS,
    NumberScores,
    exact_text,
    number_text,
    target_metric,
)
from thawtune.trainables.problems.problem import Answer, Calibrated, Labels, LossFunction, Problem
from thawtune.trainables.problems.scaling import Scaling
from thawtune.trainables.problems.scores import Scores

if TYPE_CHECKING:
    import torch

_MAX_STRATA = 10
_IMAGES_A_STRATUM = 10  # at least
_FAR_OUT = 10  # standard deviations of the other values

_SCRIPT = """\
print(path, *(f"{classes[place]}\\t{value}" for place, value in enumerate(logits)), *marks, sep="\\t")"""


class Intervals(BaseModel, frozen=True):
    """How far to each side of a prediction the true value lies, for this share of new images."""

    level: float
    half_widths: list[float | None]  # None for a target with too few held-out images


def conformal_half_width(errors: np.ndarray, level: float, groups: np.ndarray | None = None) -> float | None:
    """Return the size that a new image's error stays within with a chance of `level` (split conformal)."""
    known = ~np.isnan(errors)
    sizes = np.sort(np.abs(errors[known]))
    independent = independent_count(len(sizes), None if groups is None else groups[known])
    rank = conformal_rank(len(sizes), independent, level)
    return float(f"{sizes[rank - 1]:.4g}") if 0 < rank <= len(sizes) else None


def target_values(labels: Sequence[str], names: Sequence[str | None]) -> np.ndarray:
    """Return a column for each name, in the user's units. An unknown value is NaN."""
    rows = (label_values(label) for label in labels)
    return np.array([[row.get(name or "") for name in names] for row in rows], float).reshape(-1, len(names))


def _plain(value: float) -> float | None:
    return None if math.isnan(value) else value


class Regression(Problem, frozen=True):
    """A target has each number standardised, and NaN where it is unknown. `classes` has their names.

    Targets are in float64, as beside one huge value float32 could not tell the others apart.
    """

    scores_type: ClassVar[type[Scores]] = NumberScores
    nouns: ClassVar[tuple[str, str]] = ("target", "targets")
    needs_whole_image: ClassVar[bool] = True
    allows_augmentation: ClassVar[bool] = False
    idle_keys: ClassVar[tuple[str, ...]] = ("label_smoothing", "class_weights", "sampling")

    task: Literal["regression"] = "regression"
    means: list[float]
    deviations: list[float]
    edges: list[float]  # between the strata, in the first target's standardised values
    intervals: Intervals | None = None  # of an export

    @classmethod
    def of(cls, names: list[str], labels: Sequence[str]) -> "Regression":
        """`labels` are those of the training images."""
        # Sorted, so that no sum depends on the order in which the images were listed.
        columns = [np.sort(column[~np.isnan(column)]) for column in target_values(labels, names).T]
        for name, column in zip(names, columns, strict=True):
            if not len(column) or column[0] == column[-1]:
                raise InputError(f"data: '{name}' needs two different values among the training images.")
        means = [float(f"{column.mean():.12g}") for column in columns]
        deviations = [float(f"{column.std():.6g}") for column in columns]
        first = (columns[0] - means[0]) / deviations[0]
        strata = min(_MAX_STRATA, max(1, len(first) // _IMAGES_A_STRATUM))
        edges = np.unique(first[len(first) * np.arange(1, strata) // strata].astype(np.float32))
        return cls(classes=names, means=means, deviations=deviations, edges=edges.tolist())

    @property
    def summary(self) -> str:
        return f"Regression, with {self.counted} ({first_few(self.classes, 6)})"

    @property
    def spreads(self) -> dict[str, float]:
        sizes = zip(self.classes, self.deviations, self._half_widths, strict=True)
        return {name: min(deviation, half_width or deviation) for name, deviation, half_width in sizes}

    @property
    def scaling(self) -> Scaling:
        return Scaling(tuple(self.deviations), tuple(self.means))

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values - self.means) / self.deviations)

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        return self._standardised(target_values(labels, self.classes))

    def in_units(self, targets: np.ndarray) -> np.ndarray:
        """Undo `encode`. The digits that its arithmetic has made up are rounded away."""
        values = self.scaling.of(targets)
        sizes = np.fmax(np.abs(values), np.maximum(np.abs(self.means), 1e-3 * np.array(self.deviations)))
        scales = 10.0 ** (EXACT_DIGITS - np.ceil(np.log10(sizes)))
        return np.asarray(np.round(values * scales) / scales + 0.0)  # which turns -0.0 into 0.0

    def label_text(self, target: np.ndarray) -> str:
        texts = [
            "unknown" if math.isnan(value) else number_text(value, deviation, 6)
            for value, deviation in zip(self.in_units(target[None])[0], self.deviations, strict=True)
        ]
        if len(texts) == 1:
            return texts[0]
        return ", ".join(f"{name} {text}" for name, text in zip(self.classes, texts, strict=True))

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, targets[:, 0].astype(np.float32), side="right")

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray((~np.isnan(targets)).sum(0))

    def warnings(self, train: np.ndarray, val: np.ndarray, metric: str) -> list[str]:
        warnings = []
        for name, column in zip(self.classes, self.in_units(np.concatenate([train, val])).T, strict=True):
            values = column[~np.isnan(column)]
            extreme = values[np.abs(values - np.median(values)).argmax()]
            others = values[values != extreme]
            if 0 < _FAR_OUT * others.std() < abs(extreme - others.mean()):
                warnings.append(
                    f"'{name}' is {exact_text(extreme)} for {len(values) - len(others):,} of the images, far "
                    f"from all others ({exact_text(others.min())} to {exact_text(others.max())}). If that "
                    "stands for unknown, empty those cells, or it will dominate the loss."
                )
        return warnings

    def loss_function(
        self, targets: np.ndarray, weighting: str, label_smoothing: float, device: str
    ) -> LossFunction:
        # Not each batch's own count, so that microbatches and ranks add up to the whole batch.
        known_share = float(np.mean(~np.isnan(targets)))

        def loss(outputs: "torch.Tensor", values: "torch.Tensor") -> "torch.Tensor":
            errors = (outputs.float() - values.nan_to_num()) * ~values.isnan()
            return errors.square().mean() / known_share

        return loss

    def score(self, ids: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> NumberScores:
        known = ~np.isnan(targets)
        squares = np.where(known, np.square(outputs.astype(float) - targets), 0.0)
        return NumberScores(
            ids=ids,
            labels=targets,
            loss=squares.sum(1) / np.maximum(known.sum(1), 1),
            true=self.in_units(targets),
            predicted=self.scaling.of(outputs),
        )

    def constant_model(self, like: NumberScores) -> tuple[str, NumberScores]:
        """Return each target's mean, and the scores of always answering that."""
        means = np.nansum(like.labels, 0) / np.maximum(self.counts(like.labels), 1)
        return self.label_text(means), self.score(like.ids, like.labels, np.tile(means, (len(like.ids), 1)))

    def _by_name(self, values: np.ndarray) -> dict[str, float | None]:
        return dict(zip(self.classes, map(_plain, values.tolist()), strict=True))

    def mistakes(self, scores: NumberScores) -> list[tuple[int, dict[str, Any]]]:
        worst = scores.take(np.argsort(-scores.loss, kind="stable"))
        return [
            (sample, {"values": self._by_name(true), "predicted": self._by_name(predicted)})
            for sample, true, predicted in zip(worst.ids.tolist(), worst.true, worst.predicted, strict=True)
        ]

    def calibrate(
        self, scores: NumberScores, images: str, precision: float, rescales: bool, drift: float
    ) -> Calibrated:
        half_widths = [
            conformal_half_width(errors, precision, scores.groups)
            for errors in (scores.predicted - scores.true).T
        ]
        intervals = Intervals(level=precision, half_widths=half_widths)
        # Without the names, which are the user's text, since the model card repeats this sentence.
        widths = [
            "none, for lack of unrelated images" if half is None else f"+/- {half:g}" for half in half_widths
        ]
        sentence = (
            f"Its {100 * precision:g}% prediction interval for each target, from {len(scores.ids):,} "
            f"{images}: {first_few(widths, 10)}."
        )
        problem = self.model_copy(update={"intervals": intervals})
        return Calibrated(problem, [sentence], {"images": len(scores.ids)}, scaling=self.scaling)

    def _columns(self, labels: Labels) -> list[str | None]:
        """Return the data's name for each target, or None. Two lone targets match whatever their names."""
        names = {name for label in set(labels.texts) for name in label_values(label)}
        if len(names) == len(self.classes) == 1:
            return [names.pop()]
        by_index = {index: name for name, index in matched_names(names, self.classes, "target").items()}
        return [by_index.get(index) for index in range(len(self.classes))]

    def check_labels(self, labels: Labels) -> None:
        self._columns(labels)

    def _figures(self, target: int, true: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        errors = (predicted - true)[~np.isnan(true)]
        half_width = self._half_widths[target]
        has_coverage = half_width is not None and len(errors)
        return {
            "images": len(errors),
            **{name: target_metric(name, true, predicted) for name in ("r2", "mae", "rmse")},
            "bias": float(errors.mean()) if len(errors) else None,
            "half_width": half_width,
            "coverage": float(np.mean(np.abs(errors) <= half_width)) if has_coverage else None,
        }

    def evaluate(
        self, labels: Labels, outputs: np.ndarray, temperature: float, precision: float
    ) -> tuple[dict[str, Any], list[str]]:
        columns = self._columns(labels)
        true = target_values(labels.texts, columns)
        per_target = {
            name: self._figures(target, true[:, target], outputs[:, target].astype(float))
            for target, name in enumerate(self.classes)
        }
        figures: dict[str, Any] = {"images": len(true)}
        for name in ("r2", "mae", "rmse", "coverage"):
            defined = [own[name] for own in per_target.values() if own[name] is not None]
            figures[name] = float(np.mean(defined)) if defined else None
        scores = self.score(np.arange(len(true)), self._standardised(true), self._standardised(outputs))
        figures["loss"] = scores.metric("loss")
        figures["interval_level"] = self.intervals and self.intervals.level
        notes = []
        for name, column in zip(self.classes, columns, strict=True):
            if column is None:
                notes.append(f"'{name}' is not scored, as the data has no such target.")
            elif column != name:
                notes.append(f"The data's '{column}' is taken for the model's '{name}'.")
        return figures | {"per_target": per_target}, notes

    @property
    def _half_widths(self) -> list[float | None]:
        return [None] * len(self.classes) if self.intervals is None else self.intervals.half_widths

    def activation(self, outputs: "torch.Tensor") -> "torch.Tensor":
        return outputs

    def decode(self, outputs: "torch.Tensor", top: int | None) -> list[Answer]:
        if top:
            raise InputError("top: this model predicts numbers, and so has no likeliest classes.")
        answers = []
        for row in outputs.tolist():
            values = dict(zip(self.classes, row, strict=True))
            intervals = {
                name: None if half is None else [value - half, value + half]
                for (name, value), half in zip(values.items(), self._half_widths, strict=True)
            }
            answers.append({"values": values, "intervals": intervals})
        return answers

    def no_answer(self, error: str, top: int | None) -> Answer:
        return {"values": None, "intervals": None, "error": error}

    def script_source(self) -> str:
        return _SCRIPT
