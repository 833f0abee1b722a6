"""The phase that spends time on the best models first."""

from collections.abc import Sequence

from thawtune.search.engine.phase import Start
from thawtune.search.strategies.fit.phases.probes import further_probes
from thawtune.search.strategies.fit.phases.recipes import due_recipes
from thawtune.search.strategies.fit.standings import FitPhase, Standings


def first_for_leaders(standings: Standings, *kinds: Sequence[Start]) -> Start | None:
    """Return the cheapest start for the best model that has any, preferring the earlier `kinds`.

    A model without a score ranks with the leader, since it may turn out better.
    """
    leaders = standings.leading_models

    def place(start: Start) -> int:
        model = start.plan.config.model
        return leaders.index(model) if model in leaders else 0

    best_place = min((place(start) for starts in kinds for start in starts), default=None)
    for starts in kinds:
        if found := [start for start in starts if place(start) == best_place]:
            return standings.cheapest(found)
    return None


class LeadingModels(FitPhase):
    """Probes a model at larger sizes while those gain, and then tunes it by the recipes."""

    def choose(self, standings: Standings) -> Start | None:
        return first_for_leaders(standings, further_probes(standings), due_recipes(standings))
