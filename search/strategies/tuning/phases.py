"""The phases of the shared search, in their order."""

from thawtune.search.engine.phase import Phase
from thawtune.search.engine.state import SweepState
from thawtune.search.strategies.tuning.branches import Branches
from thawtune.search.strategies.tuning.finalists import Finalists
from thawtune.search.strategies.tuning.new_trunks import PortfolioRecipes, Proposals
from thawtune.search.strategies.tuning.promotion import Promotion
from thawtune.search.strategies.tuning.rounds import RoundsOf


def tuning_phases(state: SweepState, rounds_of: RoundsOf) -> list[Phase]:
    return [
        PortfolioRecipes(rounds_of),
        Proposals(rounds_of),
        Promotion(state, rounds_of),
        Branches(state, rounds_of),
        Finalists(rounds_of),
    ]
