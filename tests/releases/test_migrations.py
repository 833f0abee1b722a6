"""Settings that earlier releases allowed, and that a new sweep may not have, still open."""

import json
from pathlib import Path

import pytest

import thawtune
from thawtune.search.store.migrations import parse_record
from thawtune.search.store.records import SweepRecord, Trial

pytestmark = pytest.mark.usefixtures("inline", "in_a_copy")
RELEASE = Path(__file__).with_name("0.1.2")
NOW_BUILT_IN = {"augment": "heavy", "image_size": 5, "probe": 3, "trial_seed": "mine"}


def change_record(path, change):
    record = json.loads(Path(path).read_text())
    change(record)
    Path(path).write_text(json.dumps(record))


def test_a_custom_key_that_is_now_built_in_gets_another_name_but_not_for_factories():
    def add_keys(trial):
        trial["config"] |= NOW_BUILT_IN
        trial["drawn"] |= NOW_BUILT_IN

    change_record(
        "interrupted/sweep.json", lambda record: record["sweep"]["space"].update(custom=NOW_BUILT_IN)
    )
    Path("interrupted/summary.json").unlink()
    for path in Path("interrupted/trials").iterdir():
        change_record(path, add_keys)

    results = thawtune.resume("interrupted", quiet=True)
    assert [(trial.status, trial.epochs) for trial in results.trials] == [("completed", 4)] * 2
    assert (
        results.best_config.items() >= {f"legacy_{key}": value for key, value in NOW_BUILT_IN.items()}.items()
    )
    card = results.best_model().card
    assert card.image_size == 16
    assert card.config.items() >= NOW_BUILT_IN.items()


def test_a_custom_trial_seed_of_release_0_6_does_not_become_the_trials_seed():
    run = RELEASE.with_name("0.6.0") / "classes_fit"
    sweep, trial = (json.loads((run / name).read_text()) for name in ("sweep.json", "trials/00000.json"))
    sweep["sweep"]["space"]["custom"] = {"trial_seed": 7}
    trial["drawn"]["trial_seed"] = 7
    assert parse_record(SweepRecord, sweep).sweep["space"]["custom"] == {"legacy_trial_seed": 7}
    config = parse_record(Trial, trial).full_config
    assert "trial_seed" not in config.flat() and config.factory_values()["trial_seed"] == 7


def test_a_new_sweep_cannot_have_such_a_key():
    with pytest.raises(thawtune.InputError, match=r"space\.custom\.augment: this name is taken"):
        thawtune.Space(custom=NOW_BUILT_IN)


def test_several_gpus_for_a_worker_count_as_one():
    change_record("finished/sweep.json", lambda record: record["sweep"]["resources"].update(gpus=4))
    assert thawtune.load("finished").sweep.resources.gpus == 1


def test_a_fit_no_longer_lists_a_model_that_has_been_taken_off_the_candidates():
    def make_it_a_fit(record):
        record["sweep"]["search"]["algorithm"] = "fit"
        record["sweep"]["model"] = ["resnet18.a1_in1k", "convnext_small.fb_in22k"]

    change_record("finished/sweep.json", make_it_a_fit)
    assert thawtune.load("finished").record.sweep["model"] == ["resnet18.a1_in1k"]
