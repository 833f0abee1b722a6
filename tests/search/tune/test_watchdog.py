"""Sweeps on Ray in which something never ends."""

import time

import pytest
from ray import tune
from ray.tune import schedulers
from samples import settings
from tune_parts import run

import thawtune
from thawtune.search.engine import timeouts
from thawtune.search.tune import watchdog

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_ray")]


def hanging(images, tmp_path, mishaps, **search):
    space = {"custom": {"mishap": mishaps, "marks": str(tmp_path)}}
    return settings(images, space, callbacks="tiny:mishaps", search={"max_concurrent": 1} | search)


def test_an_epoch_past_its_limit_fails_its_trial_and_the_sweep_goes_on(images, tmp_path):
    results = run(hanging(images, tmp_path, ["wait", "none"], epoch_timeout="3s"), tmp_path / "run")
    assert [(trial.status, trial.epochs) for trial in results.trials] == [("failed", 1), ("completed", 3)]
    assert results.trials[0].reason == "an epoch took more than 3s (search.epoch_timeout)"


def test_a_trial_that_hangs_is_stopped_a_while_after_the_budget_and_can_be_resumed(
    images, tmp_path, monkeypatch
):
    monkeypatch.setattr(timeouts, "GRACE_SECONDS", 5)
    values, began = hanging(images, tmp_path, "wait", time_budget=30), time.monotonic()
    (trial,) = run(values, tmp_path / "run").trials
    assert (trial.status, trial.epochs) == ("interrupted", 1) and "after the time budget" in trial.reason
    assert time.monotonic() - began < 120  # for which the trial would have slept
    assert thawtune.resume(tmp_path / "run", time_budget="1h", quiet=True).state == "finished"


def test_a_scheduler_that_resumes_nothing_is_named(images, tmp_path, monkeypatch):
    class Parking(schedulers.FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            monkeypatch.setattr(watchdog, "GIVE_UP_SECONDS", 2)
            return self.PAUSE

        def choose_trial_to_run(self, tune_controller):
            return None

    with pytest.raises(thawtune.SweepError, match="The scheduler has paused every trial"):
        run(settings(images), tmp_path, scheduler=Parking())
    assert [(trial.status, trial.epochs) for trial in thawtune.load(tmp_path).trials] == [("interrupted", 1)]


def test_stop_ends_a_trial_that_hangs_and_then_the_sweep(images, tmp_path, monkeypatch):
    monkeypatch.setattr(timeouts.StepTimeouts, "is_unusual", lambda self, seconds: seconds > 2)

    class Stopping(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            if str(trial) == "trial 0":
                thawtune.stop(tmp_path / "run", 0)  # whose next epoch hangs
            elif result["training_iteration"] == 1:
                thawtune.stop(tmp_path / "run")

    values = hanging(images, tmp_path, ["wait", "none", "die"])
    results = run(values, tmp_path / "run", tune_callbacks=[Stopping()])
    assert [(trial.status, trial.epochs) for trial in results.trials] == [("pruned", 1), ("interrupted", 2)]
    assert results.state == "stopped"
