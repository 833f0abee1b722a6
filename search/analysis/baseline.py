"""The score of a model that ignores the image. A winner has to beat it to be of any use."""

from dataclasses import dataclass

import numpy as np

from thawtune.search.analysis.verdict import read_scores, sampling_error
from thawtune.search.store.records import Trial
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.class_scores import METRICS, Scores


@dataclass(frozen=True)
class Baseline:
    metric: str
    answer: str  # the most frequent class of the validation images
    value: float
    lead: float  # of the trial over it
    margin: float  # of that lead, at 95%

    @property
    def is_beaten(self) -> bool:
        return self.lead > self.margin

    @property
    def sentence(self) -> str:
        scores = f"Always answering '{self.answer}' scores {self.value:.4f} in {self.metric}."
        if self.lead <= 0:
            return f"{scores} This model does not beat that, so it may have learnt nothing."
        if not self.is_beaten:
            return (
                f"{scores} This model does not beat that by more than noise (95% margin {self.margin:.4f})."
            )
        return scores


def baseline_of(trial: Trial, classes: list[str], folder: Folder) -> Baseline | None:
    """None if the trial's scores are gone. A metric of the user's own is replaced by accuracy."""
    if (scores := read_scores(folder, trial, "val")) is None:
        return None
    metric = trial.goal.metric.removeprefix("val_")
    metric = metric if metric in METRICS else "accuracy"
    counts = np.bincount(scores.labels, minlength=len(classes))
    constant = _constant_scores(scores, counts)
    value = constant.metric(metric)
    lead = (scores.metric(metric) - value) * (1 if METRICS[metric] else -1)
    margin = sampling_error(metric, scores, constant) or 0.0
    return Baseline(f"val_{metric}", classes[int(counts.argmax())], value, lead, margin)


def _constant_scores(like: Scores, counts: np.ndarray) -> Scores:
    """Of a model that gives each class its share of the images as its probability."""
    commonest = np.argsort(-counts, kind="stable")
    return Scores(
        ids=like.ids,
        labels=like.labels,
        predicted=np.full_like(like.labels, commonest[0]),
        in_top5=np.isin(like.labels, commonest[:5]),
        loss=-np.log(counts[like.labels] / counts.sum()),
    )
