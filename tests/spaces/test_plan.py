import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thawtune import InputError, Range, Space, default_space
from thawtune.spaces.config import TunedConfig
from thawtune.spaces.layers import Layer, LayerMap
from thawtune.spaces.plan import LrCurve, compile_plan
from thawtune.spaces.unfreeze_schedule import check_patterns

NAMES = ("stem.conv", "stem.bn", "a.conv", "a.bn", "b.conv", "b.bn", "fc")
LAYERS = LayerMap(
    tuple(Layer(name, name.split(".")[0], (f"{name}.weight",), 1, name.endswith("bn")) for name in NAMES),
    ("stem", "a", "b", "fc"),
    "fc",
)
WIDE = Space(
    unfreeze_from_epoch=[-1, 0, 2, 5],
    unfreeze_layers_initial=[-1, 0, 1],
    unfreeze_layers_max=[-1, 1, 3],
    unfreeze_epoch_step=[1, 7],
    unfreeze_layer_step=[-1, 1],
    always_trainable=[None, "bn"],
    frozen_bn=["keep", "update"],
    head_epoch=[None, 2],
    head_mode=["stack", "replace"],
    head_init=["identity", "random"],
    batch_multiplier_epoch=[None, 1],
    batch_multiplier=[1, 2],
    optimizer=["sgd", "adamw"],
    momentum=Range(0.1, 0.9),
    layer_lr_decay=[1, 0.5],
    unfreeze_unit=["block", "layer"],
)


def plan(epochs=4, **keys):
    return compile_plan(TunedConfig(**keys), epochs, LAYERS)


def test_layers_unfreeze_from_the_output():
    assert plan(unfreeze_from_epoch=1).trainable == (("fc",), ("fc",), ("b", "fc"), ("a", "b", "fc"))


def test_patterns_narrow_the_count_and_add_layers_beside_it():
    keys = {"unfreeze_unit": "layer", "unfreeze_layers_must_include": "conv", "always_trainable": "f?"}
    assert plan(**keys).trainable[1] == ("a.conv", "b.conv", "fc")


@pytest.mark.parametrize("key", ["unfreeze_layers_must_include", "always_trainable"])
def test_a_pattern_that_matches_nothing_is_refused(key):
    with pytest.raises(InputError, match=f"space.{key}: 'nope' matches no layer"):
        check_patterns(TunedConfig(**{key: "nope"}), LAYERS)


def test_the_batch_grows_with_the_head_unless_it_has_its_own_epoch():
    sizes = lambda **keys: [stage.training.batch_size for stage in plan(batch_multiplier=4, **keys).stages]  # noqa: E731
    assert sizes(head_epoch=2) == [32, 32, 128, 128]
    assert sizes(head_epoch=2, batch_multiplier_epoch=1) == [32, 128, 128, 128]
    assert sizes() == [32] * 4


def test_layer_lr_decay_counts_from_the_output():
    shares = dict(plan(unfreeze_from_epoch=-1, layer_lr_decay=0.5).stages[0].training.layers)
    assert (shares["fc"], shares["b.bn"], shares["stem.conv"]) == (1, 0.5, 0.125)


def test_learning_rate_curves_by_hand():
    assert [LrCurve(2, "cosine", 1, 5).at(t) for t in (0.5, 1, 3, 5)] == pytest.approx([1, 2, 1, 0])
    assert [LrCurve(1, "step", 0, 8).at(t) for t in (3.9, 4, 6)] == pytest.approx([1, 0.1, 0.01])
    assert LrCurve(3, "constant", 0, 8).at(7.5) == 3


def test_configs_that_do_the_same_have_the_same_plan():
    everything = plan(unfreeze_from_epoch=-1).key
    assert plan(unfreeze_layers_initial=-1, unfreeze_unit="layer", frozen_bn="update").key == everything
    assert plan(unfreeze_layer_step=3).key == plan(unfreeze_layer_step=-1).key
    assert plan(unfreeze_layers_max=0, lr=1).key == plan(unfreeze_layers_max=0, lr=2).key
    assert len({plan().key, plan(lr=0.1).key, plan(custom={"own": 1}).key, plan(head_epoch=3).key}) == 4


@given(st.integers())
def test_keys_without_effect_can_be_left_out_of_a_config(seed):
    rng = random.Random(seed)
    config = TunedConfig(**{key: domain.draw(rng) for key, domain in WIDE.domains.items()})
    assert plan(6, **config.active(6)).key == compile_plan(config, 6, LAYERS).key


@given(st.integers(0, 3), st.integers(1, 4))
def test_a_stage_does_not_depend_on_later_ones(head_epoch, multiplier):
    later = plan(head_epoch=head_epoch, batch_multiplier=multiplier)
    assert later.stages[:head_epoch] == plan().stages[:head_epoch]
    assert later.stages[head_epoch].key != plan().stages[head_epoch].key


@pytest.mark.parametrize("epochs", [1, 2, 4, 9, 100])
def test_the_default_space_fits_any_number_of_epochs(epochs):
    assert all(epoch is None or 0 < epoch < epochs for epoch in default_space(epochs).extremes("head_epoch"))


def test_a_constant_rate_warms_up_stays_and_cools_down():
    curve = LrCurve(1.0, "constant", warmup=2, epochs=10, cooldown=4)
    assert [curve.at(epoch) for epoch in (0, 1, 2, 6, 7, 9.5, 10)] == [0, 0.5, 1, 1, 0.75, 0.125, 0]
