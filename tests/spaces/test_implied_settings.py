"""A trial's config goes back in as a space."""

import pytest

from thawtune import InputError, Range, Space, Sweep
from thawtune.api import resolve_fit
from thawtune.search.setup.space_warnings import unread_keys
from thawtune.spaces.config import Config
from thawtune.spaces.sweep_file import apply_overrides


def config(**values):
    return Config.from_flat({"model": "resnet50"} | values).active(values.get("train_epochs", 9))


def build(config, classes):
    raise AssertionError("Defining a sweep builds no model.")


@pytest.mark.parametrize("values", [{}, {"probe": "kernel"}, {"unfreeze_from_epoch": -1, "train_epochs": 40}])
@pytest.mark.parametrize("form", [dict, lambda given: Space(**given), lambda given: Space(**given).plain()])
def test_a_config_is_a_space_of_that_one_config(values, form):
    given = config(**values)
    sweep = Sweep(data=".", space=form(given))
    assert sweep.model == ("resnet50",)
    assert [one.active(sweep.epochs) for one in sweep.full_space.grid(sweep.epochs)] == [given]
    assert Sweep(**sweep.plain()).plain() == sweep.plain()


def test_a_config_may_be_searched_further():
    sweep = Sweep(data=".", space=config() | {"lr": Range(1e-4, 1e-2, log=True)})
    assert list(sweep.full_space.tuned) == ["lr"]


def test_the_space_chooses_among_the_listed_models_and_keeps_their_functions():
    def local(config, classes): ...

    assert Sweep(data=".", model=["resnet18", local], space=config(model="<local>")).model == (local,)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "resnet18", "space": config()}, "resnet50 differs from `model`, which is resnet18"),
        ({"space": config(model="<build>")}, "<build> cannot be imported"),
        ({"space": config(lrr=0.1)}, "space.lrr: unknown key. Did you mean 'lr'"),
        ({"space": {"model": build, "width": 8}}, "space.width: unknown key"),
        ({"space": {"model": {"min": "a", "max": "b"}}}, "space.model: a range needs numbers"),
        ({"epochs": 9, "space": {"train_epochs": 40}}, "40 is above `epochs`"),
        ({"space": {"train_epochs": [None, 40]}}, "40 is above `epochs`"),
        ({"space": {"train_epochs": 1001}}, "1001 is above `epochs`"),
    ],
)
def test_what_is_unclear_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        Sweep(data=".", **settings)


def test_the_own_keys_of_a_config_keep_their_case_and_are_named_in_a_note():
    sweep = Sweep(data=".", space=config(model="code:build", hiddenSize=8))
    assert sweep.plain()["space"]["custom"] == {"hiddenSize": 8}
    assert unread_keys(sweep) == ["These keys are not built in, and are left to your factories: hiddenSize."]


def test_a_model_in_the_space_pins_that_of_a_fit_and_of_the_default_search():
    sweep, _ = resolve_fit(".", {"space": config(train_epochs=40)}, {})
    assert sweep.model == ("resnet50",)
    sweep = Sweep(**apply_overrides({"data": "."}, ["space.model=resnet50"]))
    assert (sweep.model, sweep.search.algorithm) == (("resnet50",), "portfolio")
