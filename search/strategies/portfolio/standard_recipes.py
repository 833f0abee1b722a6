"""The baselines of a portfolio search: a kernel probe, and the standard recipes."""

from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.sweep.recipes import recipes_of
from thawtune.search.strategies.tuning.pins import with_pins
from thawtune.search.strategies.tuning.trunks import TrunkConfigs, loss_settings
from thawtune.spaces.config import Config, Value
from thawtune.spaces.sweep import Sweep

_KERNEL_PROBE = "kernel probe"
_SHARE = 0.05  # of the time budget for the probe, and of the workers' time for the other recipes
_FEWEST_PROBED = 500  # training images, or more for many classes
_PROBED_PER_CLASS = 10


def _kernel_probe(costs: CostModel, first_trunk: Config, metric: str) -> Config:
    """The trunks wait for its check of flips. So under a time budget, it may get only a sample."""
    job = costs.timings.job
    values: dict[str, Value] = {
        "probe": "kernel",
        "model": first_trunk.model,
        "image_size": first_trunk.image_size,
        "class_weights": loss_settings(job, metric)["class_weights"],
    }
    config = Config.from_flat(with_pins(job.sweep.full_space, values))
    budget = job.sweep.search.time_budget
    fewest = max(_FEWEST_PROBED, _PROBED_PER_CLASS * len(job.catalog.classes))
    images = job.catalog.training_count(config.train_limit)
    while (
        budget is not None and images // 2 >= fewest and costs.of(job.plan(config)).total() > _SHARE * budget
    ):
        images //= 2
        config = config.changed(train_limit=images)
    return config


def _affordable_recipes(costs: CostModel, first_trunk: Config) -> dict[str, Config]:
    """With a time budget, the recipes are short and small, and only the cheap ones run."""
    job = costs.timings.job
    sweep = job.sweep
    if sweep.search.time_budget is None:
        return recipes_of(job)
    changes: dict[str, Value] = {"image_size": first_trunk.image_size}
    if not sweep.full_space.has("train_epochs"):
        changes["train_epochs"] = min(sweep.epochs, Sweep.model_fields["epochs"].default)
    seconds = _SHARE * sweep.search.time_budget * costs.timings.compute.workers
    recipes = {}
    for name, config in recipes_of(job, **changes).items():
        seconds -= costs.of(job.plan(config)).total()
        if seconds >= 0:
            recipes[name] = config
    return recipes


def standard_recipes(costs: CostModel, configs: TrunkConfigs, metric: str) -> dict[str, Config]:
    job = costs.timings.job
    if not job.sweep.search.runs_recipes:
        return {}
    model = job.sweep.model_names[0]
    first_trunk = configs.of_recipe(model, configs.recipes(model)[0])
    recipes = _affordable_recipes(costs, first_trunk)
    if metric.removeprefix("val_") not in job.catalog.problem.scores_type.higher_is_better:
        return recipes  # a probe has only the built-in metrics
    return {_KERNEL_PROBE: _kernel_probe(costs, first_trunk, metric)} | recipes
