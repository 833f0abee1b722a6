"""The phases that start trunks: first the portfolio's recipes, and then what Optuna proposes."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator

from thawtune.search.engine.phase import Phase, Start, TrialRecords
from thawtune.search.strategies.proposer import GUIDED_TRIES
from thawtune.search.strategies.tuning.rounds import Rounds, RoundsOf
from thawtune.spaces.config import Config

_RANDOM_TRIES = 20  # after Optuna's, to find a config that is new and that the time allows


def first_recipe(rounds: Rounds, model: str, is_needed: bool) -> Start | None:
    """Return the start of a model's best recipe, as the trial with which the verdict compares the search."""
    recipe = rounds.terms.configs.recipes(model)[0]
    start = rounds.trunk_start(rounds.terms.configs.of_recipe(model, recipe), is_needed)
    return None if start is None else start._replace(role="recipe", recipe=recipe.name)


class _NewTrunks(Phase, ABC):
    def __init__(self, rounds_of: RoundsOf) -> None:
        self._rounds_of = rounds_of

    @abstractmethod
    def _configs(self, rounds: Rounds, number: int) -> Iterator[Config]:
        """Yield configs for the trial of this number, the best first."""

    def next(self, records: TrialRecords) -> Start | None:
        rounds = self._rounds_of(records)
        if not rounds.terms.models or len(rounds.trunks) >= rounds.planned_trunks:
            return None
        if rounds.trunks and rounds.is_last_round:
            return None
        for config in self._configs(rounds, records.next_number):
            if (start := rounds.trunk_start(config, is_needed=not rounds.trunks)) is not None:
                return start
        return None


class PortfolioRecipes(_NewTrunks):
    """Tries the recipes in their order. The models take turns."""

    def _configs(self, rounds: Rounds, number: int) -> Iterator[Config]:
        configs = rounds.terms.configs
        by_model = [[(model, recipe) for recipe in configs.recipes(model)] for model in rounds.terms.models]
        for turn in itertools.zip_longest(*by_model):
            for model, recipe in filter(None, turn):
                yield configs.of_recipe(model, recipe)


class Proposals(_NewTrunks):
    """Lets Optuna propose trunks of the best model, from how the trunks so far ranked at the first rung."""

    def _configs(self, rounds: Rounds, number: int) -> Iterator[Config]:
        from thawtune.search.strategies import study  # Optuna is slow to import

        configs = rounds.terms.configs
        ranking = rounds.ranked_at(0)
        models = [str(trunk.drawn["model"]) for trunk in ranking]
        model = next((model for model in models if model in rounds.terms.models), rounds.terms.models[0])
        space = configs.space(model)
        rng = random.Random(f"{rounds.job.sweep.seed} {number}")
        own = [rounds.costs.plan_of(trunk).effective_config for trunk in ranking]
        guided = study.proposals([config for config in own if config["model"] == model], space, rng)
        drawn = ({key: domain.draw(rng) for key, domain in space.domains.items()} for _ in itertools.count())
        tries = itertools.chain(
            itertools.islice(guided, GUIDED_TRIES), itertools.islice(drawn, _RANDOM_TRIES)
        )
        return map(configs.of_draw, tries)
