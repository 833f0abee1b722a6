"""The labelled images that a kernel head is solved on, and the loss by which heads are compared."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from thawtune.trainables.data.loaders.split import group_numbers
from thawtune.trainables.heads.ridge import Rows

_SCALES = (1.0, 100.0)  # from a regression's outputs, which lie near 0 and 1, to logits
_MIN_JUDGED_SHARE = 0.2


def _has_class_elsewhere(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return for each image whether its class also occurs outside its group."""
    classes_of_groups = np.unique(np.stack([labels, groups]), axis=1)[0]
    return np.asarray(np.bincount(classes_of_groups)[labels] > 1)


class ClassExamples:
    """Images with one class each. An image's id is its place in `labels`."""

    def __init__(self, labels: np.ndarray, groups: Sequence[str], class_weights: torch.Tensor) -> None:
        """`class_weights` lies on the device that computes."""
        self.labels = labels
        self._class_weights = class_weights
        self._groups = group_numbers(groups)
        # If leaving out a group mostly leaves out its whole class, only single images can tell heads apart.
        if _has_class_elsewhere(labels, self._groups).mean() < _MIN_JUDGED_SHARE:
            self._groups = np.arange(len(labels))
        self._can_be_judged = _has_class_elsewhere(labels, self._groups)
        masses = self._tensor(np.bincount(labels, minlength=len(class_weights))) * class_weights
        self.mean_target = masses / masses.sum()

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self._class_weights.device)

    def rows(self, ids: np.ndarray) -> Rows:
        labels = self._tensor(self.labels[ids])
        targets = functional.one_hot(labels, len(self.mean_target)) - self.mean_target
        return Rows(targets, self._class_weights[labels], self._tensor(self._groups[ids]))

    def judged(self, ids: np.ndarray) -> np.ndarray:
        """Return the places of the images whose class is still learnt when their group is left out."""
        return np.flatnonzero(self._can_be_judged[ids])

    def loss_and_scale(self, ids: np.ndarray, held_out: torch.Tensor) -> tuple[float, float]:
        """Return the least log loss of these predictions, and the factor that turns them into its logits."""
        from scipy.optimize import minimize_scalar

        places = self.judged(ids)
        if not len(places):
            return 0.0, math.sqrt(math.prod(_SCALES))
        labels = self._tensor(self.labels[ids[places]])
        outputs = held_out[self._tensor(places)] + self.mean_target
        smoothing = 1 / (len(places) + 1)  # or a head without mistakes would be driven to certainty

        def loss(log_scale: float) -> float:
            logits = outputs * math.exp(log_scale)
            value = functional.cross_entropy(logits, labels, self._class_weights, label_smoothing=smoothing)
            return float(value)

        best = minimize_scalar(loss, bounds=np.log(_SCALES), method="bounded", options={"xatol": 0.02})
        return float(best.fun), math.exp(best.x)
