"""The portfolio, promotion and branches, as the default `run` has them, on a simulated machine."""

import dataclasses
import random

import pytest
from samples import settings
from simulation import simulate_run, with_work

from thawtune import api
from thawtune.search.engine.policy import SPENT
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.ranking import best_ended
from thawtune.search.strategies.portfolio.preparation import PortfolioPreparation
from thawtune.search.strategies.tuning.branches import decisions_at, ended_at
from thawtune.search.strategies.tuning.rounds import WINNER_SHARE
from thawtune.spaces.portfolio import portfolio
from thawtune.spaces.portfolio_space import with_default_search
from thawtune.spaces.presets import RECIPES
from thawtune.spaces.space import Space
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.io.storage import Folder

MODEL = "test_resnet"
FIRST_RECIPE = portfolio()["batch_norm"][0]


@pytest.fixture(scope="module")
def job(images):
    """It has the sizes and the epochs of a sweep with a time budget."""
    values = {"data": images, "model": MODEL, "weights": "none", "search": {"time_budget": 600}}
    sweep, folder = api.resolve(values | {"resources": settings(images)["resources"]})
    prepared = prepare(with_default_search(sweep), folder, steps=PortfolioPreparation)
    return with_work(prepared, {MODEL: 0.15e9}).job("", Folder("."), Allocation(1, 0, None, 1))


def changed(job, pins=None, **keys):
    return dataclasses.replace(job, sweep=job.sweep.model_copy(update=keys | {"space": Space(**pins or {})}))


def warps_are_best(config):
    """Each config has its own score, and the recipes with strong warps have the best."""
    is_best = config.augment == "warp" and config.augment_strength > 1.2
    own = random.Random(f"{config.lr} {config.image_size} {config.unfreeze_layers_initial}").random()
    return 0.7 + 0.1 * own + 0.15 * is_best


def own_epochs(trial):
    return sum(not epoch.reused for epoch in trial.history)


@pytest.mark.parametrize(("workers", "speed"), [(1, 45e9), (2, 20e9), (2, 150e9), (8, 45e9)])
def test_the_winner_has_cooled_down_as_the_time_ends_and_has_had_most_of_it(job, workers, speed):
    outcome = simulate_run(job, warps_are_best, 600, workers=workers, speed=speed)
    winner = outcome.winner
    assert outcome.ending == ("finished", "") and -10 < outcome.seconds_left < 60
    assert winner.status == "completed" and winner.history[-1].lr < winner.config["lr"] / 4
    assert sum(epoch.seconds for epoch in winner.history) > 0.6 * 600
    assert outcome.busy > 0.85
    best = max(warps_are_best(trunk.full_config) for trunk in outcome.trunks)
    assert warps_are_best(winner.full_config) == best


def test_the_portfolio_comes_first_and_optuna_goes_on_from_there(job):
    outcome = simulate_run(job, warps_are_best, 600, workers=8)
    recipes = portfolio()["batch_norm"]
    found = [(trunk.config["augment"], trunk.full_config.kept_depth) for trunk in outcome.trunks]
    assert found[: len(recipes)] == [(recipe.augment, recipe.kept_depth) for recipe in recipes]
    assert [trunk.recipe for trunk in outcome.trunks[:2]] == [FIRST_RECIPE.name, None]
    proposed = outcome.trunks[len(recipes) :]
    assert len({trunk.config["lr"] for trunk in proposed}) == len(proposed) > 4


@pytest.mark.parametrize(("budget", "size"), [(120, 64), (600, 96), (2400, 144), (12_000, 224)])
def test_more_time_buys_a_larger_size_and_a_resume_keeps_the_size(job, budget, size):
    job = changed(job, epochs=3)
    first = simulate_run(job, warps_are_best, budget, trials=1)
    second = simulate_run(job, warps_are_best, 60, trials=2, earlier=first.trials)
    larger = [t for t in second.trunks if (t.config["augment"], t.full_config.kept_depth) == ("warp", 0.75)]
    assert first.trunks[0].config["image_size"] == size
    assert {trunk.config["image_size"] for trunk in larger} == {size}


@pytest.mark.parametrize(("budget", "size"), [(600, 96), (2400, 96), (12_000, 144)])
def test_small_images_are_enlarged_beyond_96_pixels_only_with_much_time(job, budget, size):
    assert job.catalog.usual_side < 64
    outcome = simulate_run(
        changed(job, epochs=3), warps_are_best, budget, trials=1, side=job.catalog.usual_side
    )
    assert outcome.trunks[0].config["image_size"] == size


def test_no_trunk_is_smaller_than_the_first(job):
    outcome = simulate_run(job, warps_are_best, 600, workers=8)
    assert {trunk.config["image_size"] for trunk in outcome.trunks} == {96, 144}


def test_trunks_get_equal_seconds_at_a_rung_and_about_a_third_go_on(job):
    outcome = simulate_run(job, warps_are_best, 900, speed=60e9)
    first = [trunk for trunk in outcome.trunks if "at rung 1" in trunk.reason]
    assert 0.4 <= len(first) / len(outcome.trunks) <= 0.75
    assert all(trunk.seconds < 1.25 * WINNER_SHARE * 900 / 9 and trunk.status == "pruned" for trunk in first)
    (paused,) = [trial for trial in outcome.trials if trial.is_open]
    assert (paused.status, paused.trial) == ("paused", outcome.winner.branch.trunk)
    last = min(first, key=lambda trunk: trunk.last_value)
    judged, _, needed = last.reason.partition(", and it needed ")
    assert judged.endswith(f"after {last.epochs} epochs its val_accuracy was {last.last_value:.4f}")
    assert float(needed) > last.last_value


def test_a_cheap_trunk_has_more_epochs_at_a_rung(job):
    outcome = simulate_run(job, warps_are_best, 600, workers=8)
    first = [t for t in outcome.trunks if "at rung 1" in t.reason and t.config["augment"] != "none"]
    small, large = ([t.epochs for t in first if t.config["image_size"] == size] for size in (96, 144))
    assert min(small) > max(large)


def test_a_short_recipe_has_as_long_as_its_rivals_to_reach_a_rung(job):
    outcome = simulate_run(job, warps_are_best, 900, speed=60e9)
    (short,) = [trunk for trunk in outcome.trunks if trunk.config["augment"] == "none"]
    assert (short.status, short.epochs) == ("completed", 12) and short.seconds < WINNER_SHARE * 900 / 9
    assert short.best_value < outcome.trunks[0].values[0]


def test_a_short_recipe_that_leads_and_has_ended_leaves_its_worker_to_other_trunks(job):
    outcome = simulate_run(job, lambda config: 0.9 if config.augment == "none" else 0.8, 900, speed=100e9)
    assert outcome.winner.config["augment"] == "none" and outcome.winner.status == "completed"
    before_the_last_round = [e for t in outcome.trials for e in t.history if e.finished_at < 680]
    assert sum(epoch.seconds for epoch in before_the_last_round if not epoch.reused) > 0.95 * 2 * 680


def test_a_branch_trains_only_the_epochs_after_its_trunk(job):
    outcome = simulate_run(job, warps_are_best, 600, workers=4)
    assert [trial.branch.decision for trial in outcome.branches] == list(decisions_at(1))
    for trial in outcome.branches:
        trunk = outcome.trials[trial.branch.trunk]
        shared = [epoch.checkpoint for epoch in trial.history if epoch.reused]
        assert shared == [epoch.checkpoint for epoch in trunk.history] and own_epochs(trial) > 0


def test_a_decision_that_gains_wins(job):
    def score(config):
        return warps_are_best(config) + 0.03 * (config.batch_multiplier > 1)

    assert simulate_run(job, score, 600, workers=4).winner.branch.decision == "grow the batch"


@pytest.mark.parametrize("seed", range(20))
def test_every_decision_leaves_the_epochs_before_it_as_they_were(job, seed):
    rng = random.Random(seed)
    epoch = rng.randint(1, 20)
    blocks = rng.randint(1, 4)
    keys = {"unfreeze_layers_initial": blocks, "unfreeze_layers_max": blocks, "lr_schedule": "constant"}
    keys |= {"warmup_epochs": rng.uniform(0, 3), "train_epochs": 30, "cooldown_epochs": 10}
    trunk = job.plan(job.sweep.full_space.typical(30).changed(image_size=64, **keys))
    for changes in decisions_at(epoch).values():
        branch = job.plan(ended_at(trunk.config.changed(**changes), epoch, epoch + rng.randint(1, 30)))
        assert branch.start == trunk.start and branch.stages[:epoch] == trunk.stages[:epoch]
        assert branch.stages[-1].training.lr.at(len(branch.stages)) == 0


@pytest.mark.parametrize(("trials", "branches"), [(1, 0), (3, 0), (8, 2), (32, 3)])
def test_without_a_time_budget_it_runs_the_recipes_to_their_end_and_so_many_trials(job, trials, branches):
    outcome = simulate_run(changed(job, epochs=9), warps_are_best, None, trials=trials)
    recipes = [(trial.recipe, trial.status) for trial in outcome.trials if trial.role == "recipe"]
    assert recipes == [(name, "completed") for name in ("kernel probe", *RECIPES, FIRST_RECIPE.name)]
    assert (len(outcome.trials), len(outcome.branches)) == (5 + trials, branches)
    assert outcome.ending == ("finished", "") and not any(trial.is_open for trial in outcome.trials)
    assert outcome.winner.epochs == 9 and all(own_epochs(trial) == 3 for trial in outcome.branches)


def test_more_time_continues_the_winners_trunk(job):
    first = simulate_run(job, lambda config: 0.9, 300)
    second = simulate_run(job, lambda config: 0.9, 300, earlier=first.trials)
    trunk = first.winner.branch.trunk
    assert second.trials[trunk].epochs > first.trials[trunk].epochs
    assert second.winner.best_value > first.winner.best_value and second.seconds_left >= 0


@pytest.mark.parametrize(
    "keys", [{"pins": {"lr_schedule": "cosine"}}, {"cache": False}, {"pins": {"train_epochs": 20}}], ids=str
)
@pytest.mark.parametrize(("workers", "speed"), [(1, 45e9), (2, 45e9), (2, 150e9), (4, 45e9)])
def test_where_no_branch_can_share_epochs_a_trunk_still_runs_to_its_end(job, keys, workers, speed):
    outcome = simulate_run(changed(job, **keys), warps_are_best, 600, workers=workers, speed=speed)
    assert outcome.ending == ("finished", "") and outcome.seconds_left > -10
    assert best_ended(outcome.trials) is not None
    assert not outcome.branches and len(outcome.trunks) >= workers


@pytest.mark.parametrize(
    ("pins", "state"),
    [({"train_epochs": 50}, "finished"), ({"train_epochs": 80, "augment": "warp"}, "stopped")],
    ids=str,
)
def test_a_leader_that_cannot_reach_its_end_trains_for_as_long_as_the_time_allows(job, pins, state):
    """The sweep has finished if any trunk has reached its end. One without warps is cheap enough for that."""
    job = changed(job, pins | {"image_size": 96, "unfreeze_layers_initial": 4})
    outcome = simulate_run(job, warps_are_best, 600, workers=4, speed=20e9)
    winner = outcome.winner
    assert outcome.ending[0] == state and abs(outcome.seconds_left) < 1.2 * winner.history[-1].seconds
    assert winner.is_open and winner.seconds > 450


@pytest.mark.parametrize(("lost", "flips"), [({"mirror": 0.2}, "none"), ({}, "all")])
def test_the_kernel_probe_decides_the_flips_also_where_all_scores_are_low(job, lost, flips):
    outcome = simulate_run(job, lambda config: 0.55, 300, lost=lost)
    assert outcome.trials[0].recipe == "kernel probe" and outcome.trunks[0].config["flips"] == flips


def test_the_kernel_probe_does_not_win_however_high_it_scores(job):
    def score(config):
        return 0.8

    score.probe = 0.95
    outcome = simulate_run(job, score, 300)
    assert outcome.trials[0].best_value == 0.95 and outcome.winner.branch


@pytest.mark.parametrize(("budget", "limit"), [(300, 1000), (3600, None)])
def test_the_kernel_probe_gets_a_sample_where_the_trunks_would_wait_too_long(job, budget, limit):
    outcome = simulate_run(changed(job, epochs=3), warps_are_best, budget, images=4000, trials=1)
    assert outcome.trials[0].full_config.train_limit == limit


def test_pins_hold_in_every_trial_of_the_search(job):
    pins = {"augment": "flip", "batch_size": 20, "head_epoch": [2, 3], "custom": {"width": [1, 2, 3]}}
    outcome = simulate_run(changed(job, pins), warps_are_best, 600, workers=4)
    for trial in outcome.trunks + outcome.branches:
        config = trial.full_config
        assert job.sweep.input_spec(config).augmentation == ("none", "horizontal", 1.0, 0.0)
        assert config.batch_size == 20 and config.head_epoch in (2, 3)
    assert {trunk.config["width"] for trunk in outcome.trunks} == {1, 2, 3}


def test_a_budget_that_ends_before_the_search_begins_leaves_a_sweep_to_resume(job):
    assert simulate_run(job, warps_are_best, 1).ending == ("stopped", SPENT)
