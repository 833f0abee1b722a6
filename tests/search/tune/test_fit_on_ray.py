"""Fits in processes of their own: on a cluster and S3, under DDP, killed, and out of time."""

import psutil
import pytest
import servers
from samples import finished, settings, sweep_file, thawtune_process, wait_for

import thawtune
from thawtune.search.store.run_folder import RunFolder

pytestmark = pytest.mark.slow


def fit_file(images, folder, space, **changes):
    values = settings(images, **changes) | {"space": space, "search": {"trials": 1}}
    return sweep_file(folder, values)


def test_a_fit_of_two_ranks_on_a_cluster_and_s3_survives_a_kill_in_its_refit(images, tmp_path):
    file = fit_file(
        images,
        tmp_path,
        {"lr": 0.05, "batch_size": 8},
        model="tiny:blind",
        epochs=8,
        resources={"workers": 2},
    )
    with servers.s3() as bucket, servers.cluster(tmp_path) as nodes:
        out = f"{bucket.address}/fit"
        process = thawtune_process(
            "fit", file, "--out", out, "--address", nodes.address, "--time-budget", "1h"
        )
        wait_for(lambda: (refit := RunFolder(out).refit()) and refit.checkpoints, process)
        process.kill()
        process.communicate()
        before = thawtune.load(out)
        assert before.refit is None
        finished(thawtune_process("resume", out, "--address", nodes.address))
        after = thawtune.load(out)
        assert (after.state, after.trials, after.refit.images) == ("finished", before.trials, 51)
        assert {trial.role for trial in after.trials} == {"probe", "recipe", "searched"}
        thawtune.export(out, tmp_path / "model")
    assert len(thawtune.load_model(tmp_path / "model", trust_code=True).predict(images / "val")) == 18


def test_a_trial_that_hangs_is_given_up_and_the_probe_wins(images, tmp_path):
    space = {"batch_size": 8, "custom": {"mishap": "wait", "mishap_epoch": 0, "marks": str(tmp_path)}}
    file = fit_file(images, tmp_path, space, callbacks="tiny:mishaps")
    process = thawtune_process("fit", file, "--out", tmp_path / "run", "--time-budget", "60s")
    wait_for(lambda: list(tmp_path.glob("0.*")), process)
    children = psutil.Process(process.pid).children(recursive=True)
    assert "Traceback" not in finished(process)
    results = thawtune.load(tmp_path / "run")
    # The hang lasts twice the budget, after which the trial would have finished its epochs.
    outcomes = [(trial.role, trial.status, trial.epochs) for trial in results.trials]
    assert outcomes[:2] == [("probe", "completed", 1), ("recipe", "interrupted", 0)]
    assert set(outcomes[2:]) <= {("searched", "interrupted", 0)}  # the trunks of the other workers hang too
    assert not psutil.wait_procs(children, timeout=60)[1]
