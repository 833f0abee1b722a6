"""Sweeps on a Ray that is already running."""

import pytest
import ray
from extra_phases import Promotion, add_phase
from ray import tune
from samples import curves, settings
from trials import Rig

import thawtune

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_actors_are_reused_a_killed_one_loses_no_epoch_and_ray_is_left_running(images, tmp_path, capsys):
    def record_process(config):
        import os

        import tiny

        (tmp_path / f"process {os.getpid()}").touch()
        return tiny.mishaps(config) if config.lr == 0.02 else []

    space = {"lr": [0.01, 0.02, 0.03, 0.04, 0.05], "custom": {"mishap": "die", "marks": str(tmp_path)}}
    values = settings(images, space, callbacks=record_process, search={"max_concurrent": 1})
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    assert ray.is_initialized() and "the process crashed or was killed" in capsys.readouterr().err
    assert (results.epochs_trained, {trial.status for trial in results.trials}) == (15, {"completed"})
    assert len(list(tmp_path.glob("process *"))) == 3  # the driver, the actor that died, and its successor
    unbroken = Rig(images, tmp_path, {"lr": 0.02}).train()
    assert curves(results)['{"lr": 0.02}'] == [(report.metrics, report.train_loss) for report, _ in unbroken]


@pytest.mark.thorough
def test_a_phase_pauses_trials_and_resumes_the_best(images, tmp_path, monkeypatch):
    add_phase(monkeypatch, Promotion)
    results = thawtune.run(settings(images, {"lr": [0.001, 0.01, 0.03]}), tmp_path / "run", quiet=True)
    (promoted,) = [trial for trial in results if trial.status != "paused"]
    assert (results.state, results.epochs_trained, promoted.status) == ("finished", 5, "completed")
    unbroken = Rig(images, tmp_path, promoted.tuned_config).train()
    assert [epoch.metrics for epoch in promoted.history] == [report.metrics for report, _ in unbroken]


@pytest.mark.thorough
def test_the_parts_work_in_a_users_tuner_with_a_scheduler_that_pauses(images, tmp_path):
    class Pausing(tune.schedulers.FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            return self.PAUSE if result["epochs"] == 2 else self.CONTINUE

    parts = thawtune.tuner_parts(settings(images, {"head_epoch": 1}, epochs=4), tmp_path / "weights")
    grid = tune.Tuner(
        parts.trainable,
        param_space=parts.param_space | {"lr": tune.grid_search([0.01, 0.02, 0.03])},
        tune_config=tune.TuneConfig(
            metric=parts.metric,
            mode=parts.mode,
            scheduler=Pausing(),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path / "tune"), verbose=0),
    ).fit()
    assert not grid.errors and [result.metrics["iterations_since_restore"] for result in grid] == [2] * 3
    result = grid[0]
    report, _ = Rig(images, tmp_path, {"head_epoch": 1, "lr": result.config["lr"]}, epochs=4).train()[-1]
    assert result.metrics["val_loss"] == report.metrics["val_loss"]
    predictions = parts.model(result.config, result.metrics).predict(images / "val")
    assert sum(p["label"] in p["path"].split("/") for p in predictions) / 18 == result.metrics["val_accuracy"]
