"""Ray Tune's own schedulers, searchers and callbacks in sweeps on Ray."""

import json
import re
from collections import defaultdict

import pytest
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune import schedulers
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch
from samples import curves, settings
from tune_parts import Listener, epochs_of, run, searching

import thawtune

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_ray")]
# A good rate first, so that the useless ones after it have a bar to miss.
GOOD_THEN_USELESS = {"lr": [0.02, 0.01, 1e-7, 2e-7], "unfreeze_from_epoch": -1}
ONE_AT_A_TIME = {"max_concurrent": 1, "metric": "val_loss"}


class Spy(tune.Callback):
    def __init__(self):
        self.results, self.configs, self.ends = defaultdict(list), {}, []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results[str(trial)].append(dict(result))
        self.configs[str(trial)] = trial.config

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.ends.append((str(trial), "complete"))

    def on_trial_error(self, iteration, trials, trial, **info):
        self.ends.append((str(trial), "error"))


def test_callbacks_and_a_scheduler_see_every_epoch_flat_and_mlflow_stores_it(images, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    spy, listener, store = Spy(), Listener(), (tmp_path / "mlruns").as_uri()
    callbacks = [spy, MLflowLoggerCallback(store, experiment_name="sweep"), JsonLoggerCallback()]
    space = {"head_epoch": [None, 2], "optimizer": "sgd", "lr": [0.01, 1e30], "unfreeze_from_epoch": -1}
    values = settings(images, space, data={"test": str(images / "val")}, search=ONE_AT_A_TIME)
    results = run(values, tmp_path / "run", scheduler=listener, tune_callbacks=callbacks)
    assert (results.epochs_reused, results.epochs_recomputed) == (2, 0) and results.best_trial.test
    assert listener.heard == epochs_of(results.trials)
    endings = {"completed": "complete", "diverged": "error"}
    assert spy.ends == [(trial.name, endings[trial.status]) for trial in results.trials]
    client = MlflowClient(store)
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    stored = {run.info.run_name: run for run in runs}
    assert sorted(run.info.status for run in runs) == ["FAILED", "FAILED", "FINISHED", "FINISHED"]
    for trial in results.top(2):
        seen = spy.results[trial.name]
        assert spy.configs[trial.name] == trial.drawn
        assert [(r["training_iteration"], r["val_loss"], r["reused"]) for r in seen] == [
            (count, epoch.metrics["val_loss"], epoch.reused) for count, epoch in enumerate(trial.history, 1)
        ]
        assert seen[-1]["time_total_s"] == sum(epoch.seconds for epoch in trial.history)
        history = client.get_metric_history(stored[trial.name].info.run_id, "val_loss")
        assert [(point.step, point.value) for point in history] == list(enumerate(trial.values, 1))
        assert stored[trial.name].data.params["lr"] == "0.01"
        (written,) = (tmp_path / "run/tune").glob(f"{trial.trial:05}_*/result.json")
        assert [json.loads(line)["val_loss"] for line in written.read_text().splitlines()] == trial.values
    plain = run(values, tmp_path / "plain")
    assert curves(results) == curves(plain)


@pytest.mark.parametrize(
    "make",
    [
        lambda: schedulers.ASHAScheduler(max_t=3, reduction_factor=2),
        lambda: schedulers.MedianStoppingRule("training_iteration", grace_period=1, min_samples_required=2),
    ],
    ids=["ASHA", "median"],
)
def test_rays_schedulers_prune_and_know_the_history_after_a_resume(images, tmp_path, make):
    run(
        settings(images, GOOD_THEN_USELESS, search=ONE_AT_A_TIME | {"trials": 2}),
        tmp_path,
        scheduler=make(),
    )
    trials = thawtune.resume(tmp_path, trials=4, scheduler=make(), quiet=True).trials
    assert trials[0].status == "completed"
    for trial in trials[2:]:
        assert (trial.status, trial.epochs) == ("pruned", 1)
        assert re.fullmatch(f"stopped by {type(make()).__name__} .*at training_iteration 1", trial.reason)


def test_a_scheduler_may_pause_trials_and_stop_paused_ones(images, tmp_path):
    class Turns(Listener):
        def on_trial_result(self, tune_controller, trial, result):
            super().on_trial_result(tune_controller, trial, result)
            for other in list(tune_controller.get_live_trials()):
                if other.config["lr"] == 0.03 and other.status == "PAUSED":
                    tune_controller.stop_trial(other)
            return self.PAUSE if result["training_iteration"] == 1 else self.CONTINUE

    values, turns = settings(images, {"lr": [0.01, 0.02, 0.03]}, search=ONE_AT_A_TIME), Turns()
    results = run(values, tmp_path / "turns", scheduler=turns)
    assert [heard[:2] for heard in turns.heard] == [
        (0, 1),
        (1, 1),
        (2, 1),
        (0, 2),
        (0, 3),
        (1, 2),
        (1, 3),
    ]
    assert [trial.status for trial in results.trials] == ["completed", "completed", "pruned"]
    assert results.trials[1].values == run(values, tmp_path / "plain").trials[1].values


def test_a_scheduler_may_stop_the_trial_that_reports_through_the_controller(images, tmp_path):
    class Abrupt(schedulers.FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            tune_controller.stop_trial(trial)
            return self.NOOP

    results = run(settings(images), tmp_path, scheduler=Abrupt(), tune_callbacks=[spy := Spy()])
    assert [(trial.status, trial.epochs) for trial in results.trials] == [("pruned", 1)]
    assert spy.ends == [("trial 0", "complete")]


def test_an_error_in_a_callback_stops_the_sweep_and_a_resume_goes_on(images, tmp_path, capsys):
    class Broken(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            raise ValueError("the user's own mistake")

    with pytest.raises(ValueError, match="the user's own mistake"):
        run(settings(images), tmp_path, tune_callbacks=Broken(), scheduler=Listener())
    assert [(t.status, t.epochs) for t in thawtune.load(tmp_path).trials] == [("interrupted", 1)]
    spy = Spy()
    assert thawtune.resume(tmp_path, tune_callbacks=[spy], quiet=True).state == "finished"
    assert [result["training_iteration"] for result in spy.results["trial 0"]] == [2, 3]
    assert "ran with scheduler=Listener, and goes on with the default" in capsys.readouterr().err


def test_a_limited_searcher_is_waited_for(images, tmp_path):
    searcher = ConcurrencyLimiter(OptunaSearch(seed=0), 1)
    trials = run(searching(images, trials=3), tmp_path, searcher=searcher).trials
    ends = [epoch.finished_at for trial in trials for epoch in trial.history]
    assert len(ends) == 6 and ends == sorted(ends)


def test_faults_reach_no_callback_as_results_and_a_scheduler_keeps_the_curve(images, tmp_path):
    space = {"custom": {"mishap": ["die", "memory"], "marks": str(tmp_path)}}
    values, spy, listener = (
        settings(images, space, callbacks="tiny:mishaps", search=ONE_AT_A_TIME),
        Spy(),
        Listener(),
    )
    run(values, tmp_path / "run", scheduler=listener, tune_callbacks=[spy])
    assert spy.ends == [("trial 0", "error"), ("trial 0", "complete"), ("trial 1", "complete")]
    assert [[result["training_iteration"] for result in seen] for seen in spy.results.values()] == [
        [1, 2, 3]
    ] * 2
    assert [heard[:2] for heard in listener.heard] == [(0, 1), (0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (1, 3)]


def test_the_time_budget_ends_a_sweep_whose_trials_are_all_paused(images, tmp_path):
    class Parking(schedulers.FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            return self.PAUSE

        def choose_trial_to_run(self, tune_controller):
            return None

    values = settings(images, data={"test": str(images / "val")}, search={"time_budget": 25})
    results = run(values, tmp_path, scheduler=Parking())
    (trial,) = results.trials
    assert (results.state, trial.status, trial.epochs, bool(trial.test)) == (
        "stopped",
        "interrupted",
        1,
        True,
    )
