"""What a model made of each image of a split, and the metrics that follow from it."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_safetensors
from thawtune.trainables.io.storage import Folder

# Whether a higher value is better.
METRICS = {"accuracy": True, "top5": True, "balanced_accuracy": True, "macro_f1": True, "loss": False}
_STORED = ("ids", "labels", "predicted", "in_top5", "loss", "ranked")
_EXACT = 16  # of an image's highest logits. The others are pooled in as many groups.


def _group_sizes(classes: int) -> np.ndarray:
    """Of the ranked logits, highest first."""
    pooled = np.geomspace(_EXACT, max(classes, _EXACT), _EXACT + 1).round().astype(int)
    return np.diff(np.unique(np.minimum([*range(_EXACT), *pooled], classes)))


@dataclass(frozen=True)
class Scores:
    """One entry per image, in the order of their ids."""

    ids: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    in_top5: np.ndarray
    loss: np.ndarray
    # Its logits less the highest, in falling order and 32 at most. Version 1 has none.
    ranked: np.ndarray | None = None
    # A number that an image shares with its relatives. The run folder has those, so they are not written.
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, ids: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> "Scores":
        with np.errstate(all="ignore"):
            shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
            own = np.take_along_axis(shifted, labels[:, None], axis=1)
            masses = np.exp(shifted)
            sizes = _group_sizes(logits.shape[1])
            loss = np.log(masses.sum(axis=1)) - own[:, 0]
            groups = np.add.reduceat(-np.sort(-masses), np.cumsum(sizes) - sizes, axis=1)
            ranked = np.log(np.maximum(groups / sizes, 1e-300)).astype(np.float32)
        # Ties go to the lower index, as in argmax.
        ahead = (shifted > own) | ((shifted == own) & (np.arange(logits.shape[1]) < labels[:, None]))
        return cls(ids, labels, logits.argmax(axis=1), ahead.sum(axis=1) < 5, loss, ranked)

    @classmethod
    def joined(cls, parts: "list[Scores]") -> "Scores":
        whole = cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in _STORED})
        return whole.take(np.argsort(whole.ids))

    def take(self, positions: np.ndarray) -> "Scores":
        return Scores(
            **{name: values[positions] for name, values in vars(self).items() if values is not None}
        )

    @property
    def right(self) -> np.ndarray:
        return np.asarray(self.predicted == self.labels)

    def log_mass(self, classes: int, temperature: float = 1.0) -> np.ndarray:
        """The logarithm of the softmax's denominator, where the highest logit is 0."""
        assert self.ranked is not None
        return np.asarray(np.log(np.exp(self.ranked.astype(float) / temperature) @ _group_sizes(classes)))

    def confidence(self, classes: int, temperature: float = 1.0) -> np.ndarray:
        """The predicted class's probability."""
        return np.asarray(np.exp(-self.log_mass(classes, temperature)))

    def metric(self, name: str) -> float:
        if name == "loss":
            return float(self.loss.mean())
        if name == "top5":
            return float(self.in_top5.mean())
        right = self.right
        if name == "accuracy":
            return float(right.mean())
        size = int(max(self.labels.max(), self.predicted.max())) + 1
        hits, truths, guesses = (
            np.bincount(values, minlength=size)
            for values in (self.labels[right], self.labels, self.predicted)
        )
        if name == "balanced_accuracy":
            return float((hits[truths > 0] / truths[truths > 0]).mean())
        seen = truths + guesses > 0
        return float((2 * hits[seen] / (truths + guesses)[seen]).mean())

    def metrics(self) -> dict[str, float]:
        return {name: self.metric(name) for name in METRICS}

    def write(self, folder: Folder, name: str) -> int:
        """Returns the size of the file."""
        arrays = {field: getattr(self, field) for field in _STORED}
        folder.write(name, content := safetensors.numpy.save(arrays, {"format": str(VERSIONS["scores"])}))
        return len(content)

    @classmethod
    def read(cls, folder: Folder, name: str) -> "Scores":
        with if_damaged(DamagedFileError(f"{folder / name} is damaged.")):
            return cls(**safetensors.numpy.load(read_safetensors(folder, name, "scores")[0]))
