import pytest
from composer.loggers import LoggerDestination, MLFlowLogger
from mlflow import MlflowClient
from samples import settings

import thawtune

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    for name in ("MLFLOW_ASYNC_LOGGING_BUFFERING_SECONDS", "MLFLOW_TRACKING_URI"):
        monkeypatch.setenv(name, "1")  # so that what the logger sets is undone
    return (tmp_path / "mlruns").as_uri()


def with_mlflow(images, out, store, **keys):
    def loggers(config):
        return MLFlowLogger("sweep", tracking_uri=store, log_system_metrics=False, **keys)

    return thawtune.run(settings(images, {"head_epoch": 1}, loggers=loggers), out, quiet=True)


def test_mlflow_gets_every_epochs_metrics(images, tmp_path, store, capsys):
    trial, client = with_mlflow(images, tmp_path / "run", store).best_trial, MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    history = sorted(
        client.get_metric_history(run.info.run_id, "metrics/val/loss"), key=lambda point: point.step
    )
    assert [point.value for point in history] == [epoch.metrics["val_loss"] for epoch in trial.history]
    assert run.info.status == "FINISHED" and "A logger failed" not in capsys.readouterr().err


def test_what_mlflow_rejects_in_the_background_is_noted(images, tmp_path, store, capsys):
    with_mlflow(images, tmp_path / "run", store, rename_metrics={"metrics/val/loss": "no name?"})
    assert "Note: A logger failed" in capsys.readouterr().err


def test_a_logger_that_fails_as_it_is_closed_is_noted(images, tmp_path, capsys):
    class Failing(LoggerDestination):
        def post_close(self):
            raise OSError("the upload failed")

    thawtune.run(settings(images, epochs=1, loggers=lambda config: Failing()), tmp_path, quiet=True)
    assert "A logger failed: Error running Failing.post_close(). the upload failed" in capsys.readouterr().err
