"""The phase that lets a teacher label more images for the best small models."""

from thawtune.search.engine.phase import Start, Wait
from thawtune.search.strategies.fit.phases.leading_models import first_for_leaders
from thawtune.search.strategies.fit.phases.probes import PROBE_SHARE, further_probes
from thawtune.search.strategies.fit.standings import FitPhase, Standings
from thawtune.spaces.backbone import SizedModel

_CROPS = (3, 2, 1)  # how many crops of each training image the teacher labels. More gain nothing.


def _teacher_label_counts(standings: Standings) -> list[int]:
    """Return the numbers of images that the teacher might label, the largest first."""
    unlabelled = len(standings.job.unlabelled or ())
    train = standings.time_budget.timings.count("train", standings.time_budget.train_limit)
    with_crops = [unlabelled + crops * train for crops in _CROPS]
    without_crops = [unlabelled // 2**halvings for halvings in range(6)]
    return [count for count in with_crops + without_crops if count]


def _distilled_probe(standings: Standings, teacher: SizedModel) -> Start | None:
    """Return the best probe of a model near the lead, with as many teacher labels as the time allows."""
    distilled = [trial for trial in standings.comparable if standings.config_of(trial).is_distilled]
    if any(trial.status == "running" for trial in distilled):
        return None  # once that trial has ended, the teacher's features are in the cache
    taught = {standings.config_of(trial).model for trial in distilled}
    for model in standings.leading_models:
        students = [sized for sized in standings.probed_sizes(model)[:1] if sized != teacher]
        if model in taught or not students or not standings.is_competitive(model):
            continue
        for count in _teacher_label_counts(standings):
            plan = standings.job.plan(standings.configs.probe(students[0]).changed(distil=count))
            if standings.can_start(plan, PROBE_SHARE):
                return Start(plan, "probe")
    return None


class Distillation(FitPhase):
    """If the fit has a teacher, finishes the probes to find the best students, and then distils those.

    It comes before the recipes, because the time reserved for a tuned trial's refit would leave it none.
    """

    def choose(self, standings: Standings) -> Start | Wait | None:
        teacher = standings.job.teacher
        if teacher is None:
            return None
        if probes := further_probes(standings):
            return first_for_leaders(standings, probes)
        if any(map(standings.is_plain_probe, standings.running)):
            return Wait()
        return _distilled_probe(standings, teacher.sized_model)
