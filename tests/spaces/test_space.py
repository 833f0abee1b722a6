import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
