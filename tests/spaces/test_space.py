import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from ray import tune
from ray.tune.search.sample import Domain

from thawtune import Choice, InputError, Range, Space
from thawtune.spaces.config import DEFAULTS
from thawtune.spaces.sweep_file import parse_yaml, yaml_text

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-3, 40)
    | st.floats()
    | st.sampled_from(["sgd", "Stack", "1e-3", ""])
)
ANYTHING = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["min", "max", "log"]), inner)
    ),
)


def test_typed_objects_and_plain_values_give_the_same_space():
    typed = Space(lr=Range(1e-4, 1e-2, log=True), head_epoch=Choice(None, 3), batch_size=16)
    assert typed == Space(
        lr={"min": "1e-4", "max": 0.01, "log": True}, head_epoch=["none", 3], batch_size=[16]
    )
    assert list(typed.tuned) == ["head_epoch", "lr"]


@pytest.mark.parametrize(
    ("key", "foreign", "own"),
    [
        ("lr", np.array([0.001, 0.01, 0.1]), [0.001, 0.01, 0.1]),
        ("lr", np.float64(0.01), 0.01),
        ("batch_size", np.array([16, 32]), [16, 32]),
        ("batch_size", {"values": [16, 32]}, [16, 32]),
        ("batch_size", {"Value": 16}, 16),
        ("image_size", (112, 224), [112, 224]),
        ("head_epoch", (None, 3), [None, 3]),
        ("lr", tune.loguniform(1e-4, 1e-2), Range(1e-4, 1e-2, log=True)),
        ("label_smoothing", tune.uniform(0, 0.5), Range(0.0, 0.5)),
        ("label_smoothing", tune.quniform(0.1, 0.4, 0.1), [0.1, 0.2, 0.3, 0.4]),
        ("head_epoch", tune.randint(1, 4), Range(1, 3)),
        ("head_epoch", tune.qrandint(1, 4, 1), Range(1, 3)),
        ("batch_size", tune.lograndint(8, 65), Range(8, 64, log=True)),
        ("batch_size", tune.qrandint(10, 48, 16), [16, 32, 48]),
        ("optimizer", tune.choice(["sgd", "adamw"]), ["sgd", "adamw"]),
        ("lr", FloatDistribution(1e-4, 1e-2, log=True), Range(1e-4, 1e-2, log=True)),
        ("label_smoothing", FloatDistribution(0.0, 0.3, step=0.1), [0.0, 0.1, 0.2, 0.3]),
        ("head_epoch", IntDistribution(1, 4), Range(1, 4)),
        ("batch_size", IntDistribution(8, 40, step=16), [8, 24, 40]),
        ("head_epoch", CategoricalDistribution([None, 3]), [None, 3]),
    ],
)
def test_the_spellings_of_other_tools_mean_what_they_do_there(key, foreign, own):
    assert Space(**{key: foreign}) == Space(**{key: own})
    if isinstance(foreign, Domain):
        domain = Space(**{key: foreign}).domains[key]
        drawn = foreign.sample(size=50, random_state=0)
        assert all(domain.holds(round(value, 12) if key != "optimizer" else value) for value in drawn)


def test_numpys_numbers_become_plain_ones_that_a_file_can_hold():
    space = Space(custom={"width": list(np.arange(2)), "drop": np.linspace(0, 1, 3), "x": tune.uniform(0, 1)})
    assert parse_yaml(yaml_text(space.plain()), "space")["custom"] == {
        "width": [0, 1],
        "drop": [0.0, 0.5, 1.0],
        "x": {"min": 0.0, "max": 1.0, "log": False},
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((1e-5, 0.1), r"may mean a range or two values. Write Range\(1e-05, 0.1\) or \[1e-05, 0.1\]"),
        (tune.grid_search([0.1, 0.2]), "set search.algorithm: grid"),
        (tune.randn(0.1, 0.01), "of Tune's distributions"),
        (tune.qloguniform(1e-4, 1e-1, 5e-5), "of Tune's distributions"),
        (tune.sample_from(lambda config: 0.1), "of Tune's distributions"),
        (FloatDistribution(0.1, 1.0, step=1e-9), "gives over 1000 values"),
        (np.ones((2, 2)), "must be a valid number"),
    ],
)
def test_a_spelling_that_is_unclear_or_cannot_be_searched_is_refused(given, message):
    with pytest.raises(InputError, match=f"space.lr.*{message}"):
        Space(lr=given)


def test_a_range_of_counts_includes_both_ends():
    space = Space(unfreeze_layer_step={"min": 1, "max": 3})
    assert [config.unfreeze_layer_step for config in space.grid(9)] == [1, 2, 3]
    rng = random.Random(0)
    assert {space.domains["unfreeze_layer_step"].draw(rng) for _ in range(100)} == {1, 2, 3}


def test_whole_ends_of_a_real_key_do_not_make_it_whole():
    assert Space(weight_decay={"min": 0, "max": 1}).domains["weight_decay"].points is None


def test_a_key_without_effect_is_not_drawn():
    space = Space(
        head_epoch=[None, 2], head_mode=["stack", "replace"], batch_multiplier=[1, 2], momentum=[0.1, 0.5]
    )
    asked = []
    config = space.build(lambda key, domain: asked.append(key) or domain.typical, 9)
    assert asked == ["head_epoch"]
    assert not {"head_mode", "batch_multiplier", "momentum"} & config.active(9).keys()
    assert len(list(space.grid(9))) == 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"head_epoc": 1}, "space.head_epoc: unknown key. Did you mean 'head_epoch'"),
        ({"lr": {"min": 0.1, "max": 0.01}}, "space.lr: the range is empty"),
        ({"lr": []}, "space.lr: a choice needs"),
        ({"lr": "0,001"}, "decimals with a point"),
        ({"lr": [0, 1]}, "space.lr: must be greater than 0"),
        ({"lr": float("nan")}, "space.lr: must be a finite"),
        ({"probe": "rbf"}, "space.probe: must be true, false, inner or kernel; got 'rbf'"),
        ({"batch_size": 1.5}, "space.batch_size: must be a valid integer"),
        ({"batch_size": True}, "space.batch_size: must be a number"),
        ({"optimizer": {"min": "sgd", "max": "sgd"}}, "needs numbers"),
        ({"weight_decay": {"min": 0, "max": 1, "log": True}}, "min above 0"),
        ({"custom": {"lr": 1}}, "space.custom.lr: this name is taken"),
        ({"custom": {"dropout": {"min": 0, "max": 1}}}, "min: 0.0"),
    ],
)
def test_a_bad_space_is_refused_by_field(keys, message):
    with pytest.raises(InputError, match=message):
        Space(**keys)


@given(st.sampled_from(list(DEFAULTS)), ANYTHING, st.integers())
def test_any_input_is_refused_or_survives_a_file_and_draws_valid_configs(key, value, seed):
    try:
        space = Space(**{key: value})
    except InputError as error:
        assert str(error).startswith(f"space.{key}")
        return
    assert Space(**parse_yaml(yaml_text(space.plain()), "file")) == space
    drawn = space.domains[key].draw(random.Random(seed))
    assert space.domains[key].holds(drawn)
    assert Space(**{key: drawn}).domains[key].typical == drawn
