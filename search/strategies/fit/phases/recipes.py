"""The phase that gives a model its best recipe, which shows whether tuning that model gains."""

from thawtune.search.engine.phase import Start
from thawtune.search.strategies.fit.standings import FitPhase, Standings, StandingsOf
from thawtune.search.strategies.symmetries import is_check_awaited
from thawtune.search.strategies.tuning.new_trunks import first_recipe
from thawtune.search.strategies.tuning.rounds import RoundsOf


class RecipePhase(FitPhase):
    def __init__(self, standings_of: StandingsOf, rounds_of: RoundsOf) -> None:
        super().__init__(standings_of)
        self._rounds_of = rounds_of

    def recipe(self, standings: Standings, model: str) -> Start | None:
        if (
            standings.pins.has("probe")
            or not standings.ranking
            or is_check_awaited(standings.job, standings.trials)
        ):
            return None
        return first_recipe(self._rounds_of(standings.records), model, is_needed=False)


class FirstRecipe(RecipePhase):
    """Tunes the cheapest model, whatever its probe has scored. A poor probe can hide a good tuned model."""

    def choose(self, standings: Standings) -> Start | None:
        return self.recipe(standings, standings.smallest_sizes[0].model)
