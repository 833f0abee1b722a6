"""The planner on made-up scores and a made-up clock, with the real cost model."""

import dataclasses

import pytest
from records import GOAL, trial_with
from samples import settings

from thawtune import api
from thawtune.search.scheduling.cost_model import Compute, CostModel
from thawtune.search.scheduling.fit_configs import DEEP, LAST_BLOCKS, FitConfigs
from thawtune.search.scheduling.fit_coordinator import FitQueue
from thawtune.search.scheduling.time_budget import TimeBudget, refit_epochs
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.records import ranked
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.storage import Folder

COMPUTE = Compute("cpu", workers=1, threads=1)
CHEAP, STRONG = "test_resnet", "test_vit"


@pytest.fixture(scope="module")
def job(images):
    """With the arithmetic of real models."""
    values = {"model": [CHEAP, STRONG], "weights": "none", "resources": settings(images)["resources"]}
    prepared = prepare(*api.resolve_fit(images, values, {"time_budget": 600}), COMPUTE)
    for name, info in prepared.models.items():
        work = (0.15e9 if info.name == CHEAP else 0.5e9) * (int(name.rpartition("@")[2]) / 64) ** 2
        scaled = tuple(int(count * work / sum(info.multiply_adds)) for count in info.multiply_adds)
        prepared.models[name] = info.model_copy(update={"multiply_adds": scaled})
    return prepared.job("", Folder("."), Allocation(1, 0, None, 1))


def photos(config):
    return (0.7 if config.model == CHEAP else 0.85) + config.image_size / 2500 + 0.01 * (not config.probe)


def letters(config):
    return 0.5 + 0.1 * (config.model == STRONG) if config.probe else 0.85 - 0.15 * (config.model == STRONG)


def simulate(job, score, budget, images=600, mirror_lost=0.0):
    """Returns the trials, and the seconds left after the refit."""
    splits = {
        name: Split([], range(count), range(count), job.catalog.splits[name].view)
        for name, count in (("train", images), ("val", 300))
    }
    search = job.sweep.search.model_copy(update={"time_budget": budget})
    job = dataclasses.replace(
        job,
        sweep=job.sweep.model_copy(update={"search": search}),
        catalog=dataclasses.replace(job.catalog, splits=splits),
    )
    now, trials, costs = [0.0], [], CostModel(job, COMPUTE)
    timetable = TimeBudget(job, COMPUTE, costs, budget, lambda: now[0])
    queue = FitQueue(job, GOAL, timetable, [])
    while planned := queue.planned(trials):
        trial, plan = planned
        now[0] += costs.total(plan)
        history = [
            epoch.model_copy(
                update={
                    "metrics": epoch.metrics
                    | {"val_loss": 1 - score(plan.config), "mirror_lost": mirror_lost, "mirror_won": 0.0},
                    "seconds": costs.epoch(plan.config, stage),
                    "images_per_second": 1 / costs.forward(plan.config.backbone),
                }
            )
            for epoch, stage in zip(
                trial_with(trial.trial, [score(plan.config)] * len(plan.stages)).history,
                plan.stages,
                strict=True,
            )
        ]
        trials.append(trial.changed(status="completed", history=tuple(history)))
    winner = ranked(trials)[0]
    return trials, timetable.left - timetable.reserve(costs.plan_of(winner), refit_epochs(winner))


@pytest.mark.parametrize("score", [photos, letters])
@pytest.mark.parametrize(("budget", "count"), [(120, 600), (600, 600), (2400, 600), (600, 60_000)])
def test_it_uses_its_time_and_leaves_enough_for_the_refit(job, score, budget, count):
    trials, left = simulate(job, score, budget, count)
    assert -1 < left < 0.1 * budget
    assert len({str(trial.config) for trial in trials}) == len(trials)
    assert {trial.config.get("train_limit") for trial in trials} == {None if count == 600 else 1000}


def test_without_time_it_still_gives_the_cheapest_probe(job):
    (trial,), _ = simulate(job, photos, 0.001)
    assert (trial.role, trial.full_config.backbone) == ("probe", f"{CHEAP}@64")


def test_more_time_buys_larger_sizes_where_they_gain(job):
    sizes = [ranked(simulate(job, photos, budget)[0])[0].config["image_size"] for budget in (100, 400, 2400)]
    assert sizes == sorted(set(sizes)) and sizes[-1] == 224


def test_the_search_goes_to_the_cheap_model_where_its_probe_misleads(job):
    trials, _ = simulate(job, letters, 1200)
    assert ranked(t for t in trials if t.role == "probe")[0].config["model"] == STRONG
    assert {trial.config["model"] for trial in trials if trial.role == "searched"} == {CHEAP}


@pytest.mark.parametrize(
    ("lost", "allowed"), [(0.3, {"none", "strong_no_flip"}), (0.01, {"none", "flip", "strong"})]
)
def test_images_are_flipped_only_where_that_suits_them(job, lost, allowed):
    trials, _ = simulate(job, letters, 1200, mirror_lost=lost)
    used = {trial.config["augment"] for trial in trials if trial.role != "probe"}
    assert used <= allowed and used - {"none"}


def test_a_transformer_is_tuned_deeply_only_at_a_lower_rate(job):
    configs = FitConfigs(job, GOAL.metric, None, flips=True)
    light, deep = (next(configs.recipes(f"{STRONG}@64", name)) for name in (LAST_BLOCKS, DEEP))
    assert light.lr == pytest.approx(5 * deep.lr)
