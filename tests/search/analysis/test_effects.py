"""Planted effects come back with their size, and nothing else does."""

import random

import pytest
from records import trial_with

from thawtune.search.analysis.effects import key_effects

EPOCHS = 9


def drawn(rng):
    """The batch grows when the head is added, so without a head its key has no effect."""
    config = {
        "lr": 10 ** rng.uniform(-3, -2),
        "unfreeze_from_epoch": rng.choice([0, 1, 3]),
        "head_epoch": rng.choice([None, 3, 6]),
    }
    return config if config["head_epoch"] is None else config | {"batch_multiplier": rng.choice([1, 2])}


def swept(added, seed=0, count=60, noise=0.01, prunes=False):
    """`added` gives what a config adds to the score in an epoch. Pruning keeps the best third at epoch 3."""
    rng = random.Random(seed)
    configs = [drawn(rng) for _ in range(count)]
    curves = []
    for config in configs:
        luck = rng.gauss(0, noise)
        curves.append(
            [0.5 + 0.03 * e + added(config, e) + luck + rng.gauss(0, noise / 3) for e in range(EPOCHS)]
        )
    bar = sorted(curve[2] for curve in curves)[2 * count // 3] if prunes else 0
    trials = []
    for number, (config, curve) in enumerate(zip(configs, curves, strict=True)):
        shown = (curve, "completed") if curve[2] >= bar else (curve[:3], "pruned")
        trials.append(trial_with(number, *shown, config=config, drawn=config, tuned=tuple(config)))
    return trials


def clear(trials):
    return {effect.key: effect for effect in key_effects(trials, EPOCHS) if effect.is_clear}


def test_two_effects_come_in_order_with_their_points_and_their_best_values():
    def added(config, epoch):
        return -0.02 * config["unfreeze_from_epoch"] + 0.02 * (config["head_epoch"] == 6)

    found = clear(swept(added))
    assert list(found) == ["unfreeze_from_epoch", "head_epoch"]
    for effect, points, best in zip(found.values(), (6, 2), ("0", "6"), strict=True):
        assert abs(effect.points - points) < effect.margin < 1.5 and effect.best == best


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_key_that_acts_only_under_the_head_takes_none_of_the_heads_effect(noise):
    trials = swept(lambda config, epoch: 0.1 * (config["head_epoch"] is not None), noise=noise)
    assert list(clear(trials)) == ["head_epoch"]
    assert {effect.key: effect.points for effect in key_effects(trials, EPOCHS)}["batch_multiplier"] < 1


def test_such_a_key_keeps_its_own_effect():
    found = clear(swept(lambda config, epoch: {1: -0.02, 2: 0.02}.get(config.get("batch_multiplier"), 0)))
    assert list(found) == ["batch_multiplier"]
    assert found["batch_multiplier"].points == pytest.approx(4, abs=1)


def test_a_rate_that_is_best_in_the_middle_of_its_range_is_found():
    found = clear(swept(lambda config, epoch: 0.05 * (0.002 < config["lr"] < 0.005)))
    assert list(found) == ["lr"] and 0.0015 < float(found["lr"].best.split()[0]) < 0.005


@pytest.mark.matrix
@pytest.mark.parametrize("prunes", [False, True])
@pytest.mark.parametrize("count", [12, 60])
def test_noise_alone_seldom_gives_any_key_an_effect(count, prunes):
    sweeps = [swept(lambda config, epoch: 0, seed, count, prunes=prunes) for seed in range(60)]
    assert sum(bool(clear(trials)) for trials in sweeps) <= 6


def test_pruning_does_not_add_the_missing_epochs_to_an_effect():
    def added(config, epoch):
        return 0.03 * (config["unfreeze_from_epoch"] == 0)

    sweeps = [clear(swept(added, seed, prunes=True)) for seed in range(20)]
    points = [found["unfreeze_from_epoch"].points for found in sweeps]
    assert points == pytest.approx([3] * 20, abs=1.2)  # the six epochs add 18
    assert sum(len(found) > 1 for found in sweeps) <= 3


def test_pruning_does_not_dilute_an_effect_that_comes_after_the_rung():
    found = clear(swept(lambda config, epoch: 0.06 * (config["head_epoch"] == 6 and epoch >= 6), prunes=True))
    assert found["head_epoch"].points == pytest.approx(6, abs=1.5)


def test_a_few_trials_give_no_effects():
    assert key_effects(swept(lambda config, epoch: config["lr"], count=7), EPOCHS) == []
