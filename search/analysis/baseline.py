"""The score of a model that ignores the image. A winner has to beat it to be of any use."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.records import Trial
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.scores import Scores

_SHUFFLES = 100


@dataclass(frozen=True)
class Baseline:
    metric: str
    answer: str  # the validation images' most frequent class, or the tags that most have, or their mean
    value: float
    lead: float  # of the trial over it
    margin: float  # of that lead, at 95%
    is_random: bool = False  # the value is that of guessing, which scores higher than the one answer

    @property
    def is_beaten(self) -> bool:
        return self.lead > self.margin

    @property
    def sentence(self) -> str:
        value = round(self.value, 4) + 0.0  # or the R2 of the mean might print as -0.0000
        way = "Guessing at random" if self.is_random else f"Always answering '{self.answer}'"
        scores = f"{way} scores {value:.4f} in {self.metric}."
        if self.lead <= 0:
            return f"{scores} This model does not beat that, so it may have learnt nothing."
        if not self.is_beaten:
            return (
                f"{scores} This model does not beat that by more than noise (95% margin {self.margin:.4f})."
            )
        return scores


def _guessing(metric: str, scores: Scores, rivals: int) -> tuple[float, float]:
    """Return the mean score of the model's answers given to other images, and what luck may add to that.

    The luck is that of the best among so many `rivals`.
    """
    rng = np.random.default_rng(0)
    values = []
    for _ in range(_SHUFFLES):
        others = scores.take(rng.permutation(len(scores.ids)))
        values.append(replace(scores, labels=others.labels, weights=others.weights).metric(metric))
    return float(np.mean(values)), NormalDist().inv_cdf(1 - 0.025 / rivals) * float(np.std(values))


def baseline_of(trial: Trial, problem: Problem, folder: Folder, rivals: int = 1) -> Baseline | None:
    """Return None if the trial's scores are gone. A user's own metric is replaced by the default one.

    `rivals` is the number of scored epochs among which the trial's best was found.
    """
    scores = read_scores(folder, trial, "val")
    if scores is None:
        return None
    scores = scores.for_metrics()
    metric = trial.goal.metric.removeprefix("val_")
    if metric not in scores.higher_is_better:
        metric = scores.default_metric
    answer, constant = problem.constant_model(scores)
    value = constant.metric(metric)
    margin = sampling_error(metric, scores, constant) or 0.0
    is_random = False
    if metric in scores.rewards_guessing:
        guessed, luck = _guessing(metric, scores, rivals)
        is_random = guessed > value
        value = max(value, guessed)
        margin = max(margin, luck)
    lead = scores.metric(metric) - value
    if not scores.higher_is_better[metric]:
        lead = -lead
    return Baseline(f"val_{metric}", answer, value, lead, margin, is_random)
