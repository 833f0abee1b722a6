"""A program written against an earlier release keeps working."""

import json
from pathlib import Path

import interface
import pytest

from thawtune.search.evidence.verdict import Contender, Verdict
from thawtune.search.tune.own_tuner import TunerParts

RETURNED = {kind.__name__: kind for kind in (TunerParts, Verdict, Contender)}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/interface.json")), ids=lambda p: p.parent.name)
def released(request):
    return json.loads(request.param.read_text())


def takes_every_call(old, new):
    """Arguments may be added, with a default and behind those that can be given by position."""
    if old is None or new is None:
        return old == new
    by_position = [argument for argument in old if argument["kind"].startswith("POSITIONAL")]
    added = [argument for argument in new if argument not in old]
    return (
        new[: len(by_position)] == by_position
        and all(argument in new for argument in old)
        and all(argument["default"] is not None or argument["kind"].startswith("VAR") for argument in added)
    )


# A release's interface.json also has names that its user docs did not show. Those may change.
DOCUMENTED = set(Path(__file__).with_name("documented_names.txt").read_text().split())
# Defaults that gave wrong results: a Pruner maximised a loss, and a crop cut off the evidence.
# For classes, `search.metric: auto` is val_accuracy as before.
CORRECTED_KEYS = {"data.fit": {"default": "'auto'"}, "search.metric": {"default": "'auto'"}}
# Distillation is now decided by the data unless it is set, as the changelog says.
CORRECTED_KEYS |= {"search.distil": {"default": "None"}, "fit --no-distil": {"default": None}}
CORRECTED = {("Pruner.__init__", "mode"): {"default": "'auto'"}}


def corrected(name, arguments):
    return arguments and [argument | CORRECTED.get((name, argument["name"]), {}) for argument in arguments]


def test_every_documented_name_takes_the_arguments_that_it_took(released):
    now = interface.names(RETURNED)
    olds = {name: corrected(name, old) for name, old in released["names"].items() if name in DOCUMENTED}
    assert not olds.keys() - now.keys()
    assert not [name for name, old in olds.items() if not takes_every_call(old, now[name])]


@pytest.mark.parametrize("kind", ["flags", "sweep_keys"])
def test_every_flag_and_sweep_key_keeps_its_default_and_its_choices(released, kind):
    now = getattr(interface, kind)()
    for name, old in released[kind].items():
        assert set(old["choices"]) <= set(now[name]["choices"]), name
        assert now[name] | {"choices": old["choices"]} == old | CORRECTED_KEYS.get(name, {}), name


def test_no_released_command_requires_a_new_argument(released):
    commands = {name.partition(" ")[0] for name in released["flags"]}
    required = {name for name, flag in interface.flags().items() if flag["required"]}
    assert {name for name in required if name.partition(" ")[0] in commands} <= released["flags"].keys()
