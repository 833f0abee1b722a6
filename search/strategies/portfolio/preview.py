"""What a portfolio search will do, and what it will take."""

import math

from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.portfolio.policy import trunk_configs, winner_seconds
from thawtune.search.strategies.portfolio.standard_recipes import standard_recipes
from thawtune.search.strategies.sweep.estimates import Expected, Preview, estimate
from thawtune.search.strategies.tuning.branches import ended_at
from thawtune.search.strategies.tuning.rounds import PROMOTED_SHARE, RUNGS
from thawtune.search.strategies.tuning.trunks import can_branch
from thawtune.spaces.plan import Plan


def _as_winner(costs: CostModel, trunk: Plan) -> Plan:
    """Return about the plan that the trunk would end as, within the time budget."""
    job = costs.timings.job
    affordable = winner_seconds(job.sweep) / costs.of(trunk).epoch(trunk.stages[0])
    if affordable >= len(trunk.stages) or not can_branch(job):
        return trunk
    return job.plan(ended_at(trunk.config, 0, math.ceil(affordable)))


def _rungs(plan: Plan) -> dict[int, float]:
    epochs = len(plan.stages)
    return {rung: PROMOTED_SHARE for share in RUNGS if (rung := max(1, round(share * epochs))) < epochs}


def preview(costs: CostModel, metric: str) -> Preview:
    job = costs.timings.job
    configs = trunk_configs(costs, metric)
    model = job.sweep.model_names[0]
    trunks = [
        _as_winner(costs, job.plan(configs.of_recipe(model, recipe))) for recipe in configs.recipes(model)
    ]
    recipes = [job.plan(config) for config in standard_recipes(costs, configs, metric).values()]
    if recipes:
        recipes.append(trunks[0])
    stages: Expected = [(plan, stage, 1.0) for plan in recipes for stage in plan.stages]
    trials = job.sweep.search.trial_limit
    for plan in trunks:
        alive = float(trials)
        for stage in plan.stages:
            if stage.epoch in _rungs(plan):
                alive = min(alive, max(PROMOTED_SHARE * alive, costs.timings.compute.workers))
            stages.append((plan, stage, alive / len(trunks)))
    expected = estimate(costs, recipes + trunks, stages)
    return Preview(trunks[0], configs.space(model), trials, _rungs(trunks[0]), expected)
