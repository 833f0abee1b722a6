"""The labelled images that a kernel head is solved on, and the loss by which heads are compared."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from thawtune.trainables.data.loaders.split import Split, group_numbers
from thawtune.trainables.inner_layers.kernel_head import join
from thawtune.trainables.methods.probe.solver.ridge import Rows
from thawtune.trainables.problems.multiclass import weighted_loss, weights_of_classes
from thawtune.trainables.problems.multilabel import presence_weights
from thawtune.trainables.problems.problem import Problem, for_training
from thawtune.trainables.problems.scaling import RIDGE_SLOPE, platt_scaling, platt_targets
from thawtune.trainables.problems.tag_scores import tag_losses

# The distance to this nearest neighbour is taken as the usual distance between different scenes.
_BACKGROUND = 10
# Two images show the same scene if they are closer than this share of the usual distance, as in Lowe's ratio
# test.
_RATIO = 0.7
_MAX_GROUP = 8  # so that a smooth series of images is not chained into one
_SCALES = (1.0, 100.0)  # from a regression's outputs, which lie near 0 and 1, to logits
_MIN_JUDGED_SHARE = 0.2
_MIN_JUDGED = 30


def joined_with_look_alikes(groups: np.ndarray, features: Sequence[torch.Tensor]) -> np.ndarray:
    """Return group numbers in which look-alikes share one. Each number is one that was given."""
    if len(groups) < 5 * _BACKGROUND:
        return groups
    units = join(features, [values.mean(0) for values in features])
    distances = (1 - units @ units.T).fill_diagonal_(torch.inf).cpu().numpy()
    usual = np.partition(distances, _BACKGROUND, axis=1)[:, _BACKGROUND]
    firsts, seconds = np.nonzero(np.triu(distances < _RATIO * np.minimum.outer(usual, usual)))
    joined = groups.copy()
    for pair in np.argsort(distances[firsts, seconds], kind="stable"):
        members = np.isin(joined, joined[[firsts[pair], seconds[pair]]])
        if members.sum() <= _MAX_GROUP:
            joined[members] = joined[firsts[pair]]
    return joined


def _has_class_elsewhere(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return for each image whether its class also occurs outside its group."""
    classes_of_groups = np.unique(np.stack([labels, groups]), axis=1)[0]
    return np.asarray(np.bincount(classes_of_groups)[labels] > 1)


class Judged(NamedTuple):
    """How good held-out predictions are, and the scaling that turns them into the model's outputs."""

    loss: float
    factors: torch.Tensor
    offsets: torch.Tensor


class Examples(ABC):
    """An image's id is its place in `labels`."""

    def __init__(self, labels: np.ndarray, strata: np.ndarray, groups: Sequence[str], device: str) -> None:
        self.labels = labels
        self.strata = strata
        self._groups = group_numbers(groups)
        self._device = device
        self._is_judged = np.ones(len(labels), bool)

    def judge_only(self, is_unseen: np.ndarray) -> None:
        """Let only these images judge, since the model has learnt from the others before.

        Where they are few, or lack a stratum, they would judge worse than all do.
        """
        has_all_strata = len(np.unique(self.strata[is_unseen])) == len(np.unique(self.strata))
        if has_all_strata and is_unseen.sum() >= _MIN_JUDGED:
            self._is_judged &= is_unseen

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self._device)

    def find_relatives(self, ids: np.ndarray, features: Sequence[torch.Tensor]) -> None:
        """Let the features of these images show which of them are to be held out together.

        Classes do without, since the few images of a rare class look as alike as those of one scene.
        """
        return

    @abstractmethod
    def rows(self, ids: np.ndarray) -> Rows:
        """Return what the regression is solved on."""

    def judged(self, ids: np.ndarray) -> np.ndarray:
        """Return the places of the images whose held-out predictions count."""
        return np.flatnonzero(self._is_judged[ids])

    @abstractmethod
    def judge(self, ids: np.ndarray, held_out: torch.Tensor) -> Judged:
        """Return the least loss that a scaling of these predictions has, with that scaling."""


class ClassExamples(Examples):
    """Images with one class each."""

    def __init__(self, labels: np.ndarray, groups: Sequence[str], class_weights: torch.Tensor) -> None:
        """`class_weights` lies on the device that computes."""
        super().__init__(labels, labels, groups, str(class_weights.device))
        self._class_weights = class_weights
        # If leaving out a group mostly leaves out its whole class, only single images can tell heads apart.
        if _has_class_elsewhere(labels, self._groups).mean() < _MIN_JUDGED_SHARE:
            self._groups = np.arange(len(labels))
        # Only those count whose class is still learnt when their group is left out.
        self._is_judged = _has_class_elsewhere(labels, self._groups)
        masses = self._tensor(np.bincount(labels, minlength=len(class_weights))) * class_weights
        self.mean_target = masses / masses.sum()

    def rows(self, ids: np.ndarray) -> Rows:
        labels = self._tensor(self.labels[ids])
        targets = functional.one_hot(labels, len(self.mean_target)) - self.mean_target
        return Rows(targets, self._class_weights[labels], self._tensor(self._groups[ids]))

    def _scaled(self, loss: float, scale: float) -> Judged:
        return Judged(loss, torch.full_like(self.mean_target, scale), scale * self.mean_target)

    def judge(self, ids: np.ndarray, held_out: torch.Tensor) -> Judged:
        from scipy.optimize import minimize_scalar

        places = self.judged(ids)
        if not len(places):
            return self._scaled(0.0, math.sqrt(math.prod(_SCALES)))
        labels = self._tensor(self.labels[ids[places]])
        outputs = held_out[self._tensor(places)] + self.mean_target
        smoothing = 1 / (len(places) + 1)  # or a head without mistakes would be driven to certainty
        mean_weight = self._class_weights[labels].mean()

        def loss(log_scale: float) -> float:
            logits = outputs * math.exp(log_scale)
            return float(weighted_loss(logits, labels, self._class_weights, smoothing) / mean_weight)

        best = minimize_scalar(loss, bounds=np.log(_SCALES), method="bounded", options={"xatol": 0.02})
        return self._scaled(float(best.fun), math.exp(best.x))


class NumberExamples(Examples):
    """Images with a number for each output. NaN stands for one that is unknown."""

    def __init__(self, labels: np.ndarray, strata: np.ndarray, groups: Sequence[str], device: str) -> None:
        super().__init__(labels, strata, groups, device)
        if not self._groups.any():  # leaving out the only group would leave nothing to learn from
            self._groups = np.arange(len(labels))
        known = np.maximum((~np.isnan(labels)).sum(0), 1)
        self._means = (np.nansum(labels, 0, float) / known).astype(np.float32)
        self._known_shares = (known / len(labels)).astype(np.float32)

    def find_relatives(self, ids: np.ndarray, features: Sequence[torch.Tensor]) -> None:
        renumbered = np.arange(len(self._groups))
        renumbered[self._groups[ids]] = joined_with_look_alikes(self._groups[ids], features)
        self._groups = renumbered[self._groups]

    def rows(self, ids: np.ndarray) -> Rows:
        """An unknown value counts as the mean. The known ones are stretched to make up for that."""
        targets = self._tensor(np.nan_to_num(self.labels[ids] - self._means) / self._known_shares)
        return Rows(targets, targets.new_ones(len(ids)), self._tensor(self._groups[ids]))

    def judge(self, ids: np.ndarray, held_out: torch.Tensor) -> Judged:
        errors = held_out.cpu().numpy() + self._means - self.labels[ids]
        loss = np.nanmean(np.square(errors[self.judged(ids)]))
        return Judged(float(loss), self._tensor(np.ones_like(self._means)), self._tensor(self._means))


class TagExamples(NumberExamples):
    """Images with 1 or 0 for each tag. A logistic curve for each tag turns the regression into logits."""

    def __init__(
        self, labels: np.ndarray, strata: np.ndarray, groups: Sequence[str], device: str, weighting: str
    ) -> None:
        super().__init__(labels, strata, groups, device)
        self._log_weights = np.log(presence_weights(weighting, labels))  # by which a weighted loss shifts

    def judge(self, ids: np.ndarray, held_out: torch.Tensor) -> Judged:
        places = self.judged(ids)
        labels = self.labels[ids[places]]
        outputs = held_out.cpu().numpy()[places]
        scaling = platt_scaling(outputs, labels, RIDGE_SLOPE)
        targets = np.where(np.isnan(labels), np.nan, platt_targets(labels))
        loss = tag_losses(targets, scaling.of(outputs)).sum() / (~np.isnan(labels)).sum()
        factors = np.array(scaling.factors, np.float32)
        offsets = (scaling.offsets + self._log_weights).astype(np.float32)
        return Judged(float(loss), self._tensor(factors), self._tensor(offsets))


def examples_of(problem: Problem, split: Split, weighting: str, device: str) -> Examples:
    groups = [split.entry(sample).group for sample in range(len(split))]
    if problem.task == "regression":
        return NumberExamples(for_training(split.labels), split.strata, groups, device)
    if problem.task == "multilabel":
        return TagExamples(split.labels, split.strata, groups, device, weighting)
    weights = weights_of_classes(weighting, split.labels, len(problem.classes), device)
    return ClassExamples(split.labels, groups, weights)
