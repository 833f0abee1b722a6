"""What a model made of each image of a split, and the metrics that follow from it."""

from dataclasses import dataclass, fields

import numpy as np
import safetensors.numpy

from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_safetensors
from thawtune.trainables.io.storage import Folder

# Whether a higher value is better.
METRICS = {"accuracy": True, "top5": True, "balanced_accuracy": True, "macro_f1": True, "loss": False}


@dataclass(frozen=True)
class Scores:
    """One entry per image, in the order of their ids."""

    ids: np.ndarray
    labels: np.ndarray
    predicted: np.ndarray
    in_top5: np.ndarray
    loss: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, labels: np.ndarray, logits: np.ndarray) -> "Scores":
        with np.errstate(all="ignore"):
            shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
            own = np.take_along_axis(shifted, labels[:, None], axis=1)
            loss = np.log(np.exp(shifted).sum(axis=1)) - own[:, 0]
        # Ties go to the lower index, as in argmax.
        ahead = (shifted > own) | ((shifted == own) & (np.arange(logits.shape[1]) < labels[:, None]))
        return cls(ids, labels, logits.argmax(axis=1), ahead.sum(axis=1) < 5, loss)

    @classmethod
    def joined(cls, parts: "list[Scores]") -> "Scores":
        whole = cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))
        return whole.take(np.argsort(whole.ids))

    def take(self, positions: np.ndarray) -> "Scores":
        return Scores(*(getattr(self, f.name)[positions] for f in fields(self)))

    def metric(self, name: str) -> float:
        if name == "loss":
            return float(self.loss.mean())
        if name == "top5":
            return float(self.in_top5.mean())
        right = self.predicted == self.labels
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
        folder.write(name, content := safetensors.numpy.save(vars(self), {"format": str(VERSIONS["scores"])}))
        return len(content)

    @classmethod
    def read(cls, folder: Folder, name: str) -> "Scores":
        with if_damaged(DamagedFileError(f"{folder / name} is damaged.")):
            return cls(**safetensors.numpy.load(read_safetensors(folder, name, "scores")[0]))
