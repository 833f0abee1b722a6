"""The standard recipes of a portfolio search. The first of them also checks which flips suit the data."""

from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.sweep.recipes import recipes_of
from thawtune.search.strategies.symmetries import is_check_wanted
from thawtune.search.strategies.tuning.trunks import TrunkConfigs
from thawtune.spaces.config import Config, Value
from thawtune.spaces.presets import RECIPES
from thawtune.spaces.sweep import Sweep

_SHARE = 0.05  # of the workers' time, for all but the first recipe


def standard_recipes(costs: CostModel, configs: TrunkConfigs) -> dict[str, Config]:
    """With a time budget, the recipes are short and small, and only the cheap ones run."""
    job = costs.timings.job
    sweep = job.sweep
    budget = sweep.search.time_budget
    changes: dict[str, Value] = {}
    if budget is not None:
        model = sweep.model_names[0]
        changes["image_size"] = configs.of_recipe(model, configs.recipes(model)[0]).image_size
    if budget is not None and not sweep.full_space.has("train_epochs"):
        changes["train_epochs"] = min(sweep.epochs, Sweep.model_fields["epochs"].default)
    recipes = recipes_of(job, **changes)
    if recipes and is_check_wanted(job):
        recipes[RECIPES[0]] = recipes[RECIPES[0]].changed(augment="none")
    if budget is None:
        return recipes
    seconds = _SHARE * budget * costs.timings.compute.workers
    for name in list(recipes)[1:]:
        seconds -= costs.of(job.plan(recipes[name])).total()
        if seconds < 0:
            del recipes[name]
    return recipes
