"""What a new phase can do without a change to the engine."""

import pytest
from extra_phases import Promotion, SecondSeed, add_phase
from samples import curves, settings

import thawtune

pytestmark = pytest.mark.usefixtures("inline")
RATES = {"lr": [0.001, 0.01, 0.03]}


@pytest.fixture(scope="module")
def unbroken(images, tmp_path_factory, inline):
    return thawtune.run(settings(images, RATES), tmp_path_factory.mktemp("run"), quiet=True)


def test_a_paused_trial_goes_on_as_if_it_had_never_paused(images, unbroken, tmp_path, monkeypatch):
    add_phase(monkeypatch, Promotion)
    results = thawtune.run(settings(images, RATES), tmp_path, quiet=True)
    assert sorted((trial.status, trial.epochs) for trial in results) == [
        ("completed", 3),
        ("paused", 1),
        ("paused", 1),
    ]
    assert (results.state, results.epochs_trained, results.epochs_recomputed) == ("finished", 5, 0)
    whole = curves(unbroken)
    assert all(curve == whole[config][: len(curve)] for config, curve in curves(results).items())


def test_a_phase_resumes_a_trial_that_an_earlier_driver_paused(images, tmp_path, monkeypatch):
    add_phase(monkeypatch, Promotion)
    first = thawtune.run(settings(images, RATES, search={"trials": 2}), tmp_path, quiet=True)
    assert [(trial.status, trial.reason) for trial in first] == [("paused", "waiting at the first rung")] * 2
    assert [trial.epochs for trial in thawtune.resume(tmp_path, quiet=True)] == [1, 1]
    results = thawtune.resume(tmp_path, trials=3, quiet=True)
    assert sorted(trial.epochs for trial in results) == [1, 1, 3] and results.epochs_recomputed == 0


def test_a_second_seed_is_another_trial_on_the_same_split(images, unbroken, tmp_path, monkeypatch):
    add_phase(monkeypatch, SecondSeed)
    results = thawtune.run(settings(images, RATES), tmp_path, quiet=True)
    again = results[3]
    assert (len(results), again.config) == (4, unbroken.best_trial.config | {"trial_seed": 1})
    assert not any(epoch.reused for epoch in again.history)
    assert again.train_loss != unbroken.best_trial.train_loss


def test_a_trials_seed_is_the_sweeps_by_default_and_leaves_the_split_alone(images, tmp_path):
    values = settings(images / "train", {"trial_seed": [None, 5, 6]}, seed=5, epochs=1)
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    assert len(results) == 2 and results[0].train_loss != results[1].train_loss  # None and 5 are one plan
    alone = thawtune.run(settings(images / "train", seed=5, epochs=1), tmp_path / "alone", quiet=True)
    assert alone.record.image_hashes == results.record.image_hashes
    assert alone[0].train_loss == results[0].train_loss
