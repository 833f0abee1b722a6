"""A costly model is first probed on a sample, and dropped if the cheapest model does better there."""

from thawtune.search.engine.phase import Start
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.standings import Standings, probe_loss
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.plan import Plan

_SAMPLE = 128  # training images, or more for many classes
_IMAGES_PER_CLASS = 2
_COSTLY_SHARE = 0.04  # of the budget
_MAX_SHARE_OF_IMAGES = 0.6  # with the validation images, whose features the whole probe then finds cached
_TOLERANCE = 1.1  # a model is dropped if its loss is above this many times the cheapest model's


def _trial_of(standings: Standings, plan: Plan) -> Trial | None:
    return next((trial for trial in standings.trials if standings.costs.plan_of(trial).key == plan.key), None)


def _is_worth_a_sample(standings: Standings, whole: Plan, sample: int) -> bool:
    timings = standings.costs.timings
    val = timings.count("val")
    is_small = sample + val <= _MAX_SHARE_OF_IMAGES * (timings.count("train", whole.config.train_limit) + val)
    return is_small and standings.costs.of(whole).total() > _COSTLY_SHARE * standings.time_budget.budget


def next_of_first_probe(standings: Standings, sized: SizedModel, budget_share: float = 1.0) -> Start | None:
    """Return what to start next for a model's first probe: one of the two samples, the probe, or nothing."""
    whole = standings.probe(sized)
    cheapest = standings.smallest_sizes[0]
    if not standings.can_start(whole.plan, budget_share):
        return None
    sample = max(_SAMPLE, _IMAGES_PER_CLASS * len(standings.job.catalog.classes))
    configs = (standings.configs.probe(model).changed(train_limit=sample) for model in (sized, cheapest))
    plans = [standings.job.plan(config) for config in configs]
    own, rival = (_trial_of(standings, plan) for plan in plans)
    if sized == cheapest or (own is None and not _is_worth_a_sample(standings, whole.plan, sample)):
        return whole
    if own is None or rival is None:
        return Start(plans[0] if own is None else plans[1], "probe")
    if own.is_open or rival.is_open:
        return None
    is_behind = bool(own.history and rival.history) and probe_loss(own) > _TOLERANCE * probe_loss(rival)
    return None if is_behind else whole
