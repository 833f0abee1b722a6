"""The phase that spends time on the best models first."""

from collections.abc import Sequence

from thawtune.search.engine.phase import Start
from thawtune.search.strategies.fit.phases.probes import further_probes
from thawtune.search.strategies.fit.phases.recipes import RecipePhase
from thawtune.search.strategies.fit.standings import Standings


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


def _is_leader_without_a_worker(standings: Standings) -> bool:
    """Return whether a paused trunk has the best score, while probes have all the other workers."""
    roles = {trial.role for trial in standings.running}
    return roles == {"probe"} and any(leader.status == "paused" for leader in standings.by_error[:1])


class LeadingModels(RecipePhase):
    """Probes a model at larger sizes while those gain, and then tunes it, if it is near the lead."""

    def choose(self, standings: Standings) -> Start | None:
        if _is_leader_without_a_worker(standings):
            return None
        probing = {standings.config_of(trial).model for trial in standings.running if trial.role == "probe"}
        models = [
            model for model in standings.sizes if model not in probing and standings.is_competitive(model)
        ]
        recipes = [start for model in models if (start := self.recipe(standings, model)) is not None]
        return first_for_leaders(standings, further_probes(standings), recipes)
