"""The recipes of a fit, and the phase that tries the first of them."""

from thawtune.search.engine.phase import Start
from thawtune.search.strategies.fit.configs import DEEP, LAST_BLOCKS, Recipe
from thawtune.search.strategies.fit.standings import FitPhase, Standings
from thawtune.spaces.backbone import SizedModel

_AUGMENTED_SHARE = 0.5  # the largest share of the budget that a recipe with augmentation may take


def _longest_form(standings: Standings, sized: SizedModel, recipe: Recipe) -> Start | None:
    """Return the best form of a recipe that the time allows."""
    is_pinned = standings.pins.has("augment")
    for plan in map(standings.job.plan, standings.configs.recipes(sized, recipe)):
        is_unlimited = recipe is LAST_BLOCKS and (is_pinned or plan.active_config["augment"] == "none")
        if standings.can_start(plan, 1.0 if is_unlimited else _AUGMENTED_SHARE):
            return Start(plan, "recipe", recipe.name)
    return None


def _untried_recipe(standings: Standings, sized: SizedModel) -> Start | None:
    tried = {trial.recipe for trial in standings.comparable if standings.model_of(trial) == sized}
    # In a model with BatchNorm, only the deep recipe can match a kernel head.
    recipes = [DEEP] if standings.job.models[sized].layers.has_batch_norm else [LAST_BLOCKS, DEEP]
    for recipe in recipes:
        if recipe.name not in tried and (start := _longest_form(standings, sized, recipe)) is not None:
            return start
    return None


def _due_recipe(standings: Standings, sized: SizedModel) -> Start | None:
    """Return a recipe for a model whose probe is near the lead: at its smallest or the leading size."""
    awaits_flip_check = standings.flips_harm is None and any(t.is_open for t in standings.trials[:1])
    if standings.pins.has("probe") or awaits_flip_check:
        return None
    own = [trial for trial in standings.ranking if standings.model_of(trial) == sized]
    leads = bool(own) and own[0] is standings.ranking[0]
    if (leads or sized in standings.smallest_sizes) and standings.is_any_near_the_lead(own):
        return _untried_recipe(standings, sized)
    return None


def due_recipes(standings: Standings) -> list[Start]:
    """Return the recipes that are worth starting now."""
    starts = [
        _due_recipe(standings, sized)
        for model, sizes in standings.sizes.items()
        for sized in dict.fromkeys([sizes[0], *standings.probed_sizes(model)[:1]])
    ]
    return [start for start in starts if start is not None]


class FirstRecipe(FitPhase):
    """Tunes the cheapest model, which soon shows whether tuning gains on this data."""

    def choose(self, standings: Standings) -> Start | None:
        return _due_recipe(standings, standings.smallest_sizes[0])
