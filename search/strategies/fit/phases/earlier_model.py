"""The phase that continues the model of `start_from`."""

from collections.abc import Iterator

from thawtune.search.engine.phase import Start
from thawtune.search.strategies.fit.configs import EARLIER_SCHEDULE
from thawtune.search.strategies.fit.standings import FitPhase, Standings


def _starts(standings: Standings) -> Iterator[Start]:
    job = standings.job
    earlier = job.earlier
    if earlier is None or earlier.sized_model not in job.models:
        return
    fresh = standings.probe(earlier.sized_model)
    if earlier.keeps_head and earlier.has_kernel_head:
        yield Start(job.plan(fresh.plan.config.changed(keep_head=True)), "probe")
    yield fresh
    if earlier.keeps_head and not earlier.has_kernel_head:
        yield Start(job.plan(fresh.plan.config.changed(probe=True)), "probe")
    is_tried = any(trial.recipe == EARLIER_SCHEDULE for trial in standings.comparable)
    if not is_tried and not standings.pins.has("probe"):
        for plan in map(job.plan, standings.configs.earlier_schedules(earlier)):
            yield Start(plan, "recipe", EARLIER_SCHEDULE)


class ContinueEarlierModel(FitPhase):
    """Probes the earlier model with its own head and with a fresh head, and then repeats its schedule."""

    def choose(self, standings: Standings) -> Start | None:
        for start in _starts(standings):
            if standings.is_new(start.plan) and (standings.needs_result or standings.can_start(start.plan)):
                return start
        return None
