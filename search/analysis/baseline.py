"""The score of a model that ignores the image. A winner has to beat it to be of any use."""

from dataclasses import dataclass

from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.records import Trial
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.problem import Problem


@dataclass(frozen=True)
class Baseline:
    metric: str
    answer: str  # the validation images' most frequent class, or the tags that most have, or their mean
    value: float
    lead: float  # of the trial over it
    margin: float  # of that lead, at 95%

    @property
    def is_beaten(self) -> bool:
        return self.lead > self.margin

    @property
    def sentence(self) -> str:
        value = round(self.value, 4) + 0.0  # or the R2 of the mean might print as -0.0000
        scores = f"Always answering '{self.answer}' scores {value:.4f} in {self.metric}."
        if self.lead <= 0:
            return f"{scores} This model does not beat that, so it may have learnt nothing."
        if not self.is_beaten:
            return (
                f"{scores} This model does not beat that by more than noise (95% margin {self.margin:.4f})."
            )
        return scores


def baseline_of(trial: Trial, problem: Problem, folder: Folder) -> Baseline | None:
    """Return None if the trial's scores are gone. A user's own metric is replaced by the default one."""
    scores = read_scores(folder, trial, "val")
    if scores is None:
        return None
    metric = trial.goal.metric.removeprefix("val_")
    if metric not in scores.higher_is_better:
        metric = scores.default_metric
    answer, constant = problem.constant_model(scores)
    value = constant.metric(metric)
    lead = scores.metric(metric) - value
    if not scores.higher_is_better[metric]:
        lead = -lead
    margin = sampling_error(metric, scores, constant) or 0.0
    return Baseline(f"val_{metric}", answer, value, lead, margin)
