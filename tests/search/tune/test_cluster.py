"""Sweeps on multi-node Ray and S3, and the faults that they have to survive."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import pytest
import servers
from catalogs import catalog_of
from samples import COMMAND, curves, finished, settings, sweep_file, thawtune_process, wait_for
from tinted import write_task
from trials import Rig

import thawtune
from thawtune.search.store import lease
from thawtune.trainables.data.pack import write_pack
from thawtune.trainables.io.storage import Folder

pytestmark = pytest.mark.slow
RATES = [0.01, 0.02, 0.03]


def with_mishap(images, folder, mishap, space=None, **changes):
    (folder / "marks").mkdir()
    space = {"lr": RATES, "head_epoch": 1, "custom": {"mishap": mishap, "marks": str(folder / "marks")}} | (
        space or {}
    )
    return sweep_file(folder, settings(images, space, **{"callbacks": "tiny:mishaps"} | changes))


def marks(folder):
    return sorted((folder / "marks").glob("0.*"))


def clean_curves(images, folder):
    trained = {rate: Rig(images, folder, {"lr": rate, "head_epoch": 1}).train() for rate in RATES}
    return {
        json.dumps({"lr": rate}): [(r.metrics, r.train_loss) for r, _ in epochs]
        for rate, epochs in trained.items()
    }


def epochs_of(out):
    return [epoch for trial in thawtune.load(out).trials for epoch in trial.history]


def test_a_node_dies_in_mid_epoch_and_another_joins(images, tmp_path):
    with servers.cluster(tmp_path) as nodes:
        file = with_mishap(images, tmp_path, "wait")
        process = thawtune_process(
            "run", file, "--out", tmp_path / "run", env=os.environ | {"RAY_ADDRESS": nodes.address}
        )
        wait_for(lambda: len(marks(tmp_path)) == 2, process)
        nodes.kill(nodes.by_cache[marks(tmp_path)[0].read_text()])
        nodes.add()
        wait_for(lambda: any(tmp_path.glob("node2/cache/*/images-*")), process)
        (tmp_path / "marks/calm").touch()
        output = finished(process)
    results = thawtune.load(tmp_path / "run")
    assert "lost its worker in epoch 1" in output and "Traceback" not in output
    assert (curves(results), results.epochs_trained) == (clean_curves(images, tmp_path), 9)
    assert [len(list(tmp_path.glob(f"node{n}/cache/*/images-*"))) for n in range(3)] == [2] * 3


def test_on_s3_the_server_goes_away_the_head_is_lost_and_a_new_cluster_resumes(images, tmp_path):
    with servers.s3() as bucket:
        out, shards = f"{bucket.address}/runs/a", f"{bucket.address}/shards"
        write_pack(catalog_of(images), thawtune.Data(path=images), Folder(shards), ffcv=False)
        file = with_mishap(shards, tmp_path, "wait")
        with servers.cluster(tmp_path / "first", nodes=1) as nodes:
            process = thawtune_process("run", file, "--out", out, "--address", nodes.address)
            wait_for(lambda: marks(tmp_path), process)
            (kept,) = wait_for(lambda: epochs_of(out), process)
            assert json.loads(finished(thawtune_process("status", out, "--json")))["state"] == "running"
            assert "is in use" in finished(thawtune_process("resume", out), 2)
        process.kill()
        process.communicate()
        assert (thawtune.load(out).state, lease.is_held(Folder(out))) == ("stopped", False)
        with servers.cluster(tmp_path / "second", nodes=1) as nodes:
            elsewhere = os.environ | {"THAWTUNE_CACHE": str(tmp_path / "another machine")}
            process = thawtune_process("resume", out, "--address", nodes.address, env=elsewhere, cwd="/")
            wait_for(lambda: len(marks(tmp_path)) == 2, process)
            bucket.stop()
            (tmp_path / "marks/calm").touch()
            time.sleep(25)  # longer than the S3 client's own retries
            bucket.start()
            finished(process)
        results = thawtune.load(out)
        assert (curves(results), results.trials[0].history[0]) == (clean_curves(shards, tmp_path), kept)
        assert len(results.best_model().predict(images / "val")) == 18
        assert thawtune.report(out) == f"{out}/report.html"
        port = servers.free_port()
        process = thawtune_process("dashboard", out, "--tensorboard-port", port)
        try:
            token = next(line.split("?token=")[1].split()[0] for line in process.stdout if "?token=" in line)
            assert any("Press Ctrl-C" in line for line in process.stdout)
            address = f"http://127.0.0.1:{port}/data/runs?token={token}"
            wait_for(lambda: len(json.load(urlopen(address))) == 3, process)
        finally:
            process.terminate()
            finished(process)


def test_two_ranks_stay_equal_through_unfreezing_surgery_and_the_death_of_one(images, tmp_path):
    shutil.copytree(images, tmp_path / "images")
    (tmp_path / "images/val/red/000.png").unlink()  # 33 and 17 images do not divide by two
    space = {"lr": [0.01], "head_mode": ["detached", "replace"], "batch_multiplier": 2}
    space["custom"] = {"mishap": ["die", "none"], "mishap_epoch": 2, "marks": str(tmp_path / "marks")}
    changes = {"resources": {"workers": 2}, "callbacks": "tiny:rank_digests", "epochs": 4}
    file = with_mishap(tmp_path / "images", tmp_path, "", space, **changes)
    with servers.cluster(tmp_path) as nodes:
        output = finished(
            thawtune_process("run", file, "--out", tmp_path / "run", "--address", nodes.address)
        )
    assert "lost its worker in epoch 2" in output
    for mode in ("detached", "replace"):
        digests = [
            {(tmp_path / f"marks/digest {mode} {e} {rank}").read_text() for rank in (0, 1)}
            for e in range(1, 5)
        ]
        assert [len(pair) for pair in digests] == [1] * 4 and len(set.union(*digests)) == 4
    results = thawtune.load(tmp_path / "run")
    by_config = {tuple(trial.tuned_config.values()): trial for trial in results.trials}
    for mode in ("detached", "replace"):
        broken, unbroken = (
            [e.metrics for e in by_config[mode, mishap].history] for mishap in ("die", "none")
        )
        assert broken == unbroken and len(broken) == 4
    predictions = results.best_model().predict(tmp_path / "images/val")
    assert sum(p["label"] in p["path"].split("/") for p in predictions) / 17 == results.best_trial.best_value


def test_a_sweep_waits_for_its_accelerator_and_shares_it(images, tmp_path):
    def module(body):
        (tmp_path / "code").mkdir()
        shutil.copy(Path(__file__).parents[2] / "support/tiny.py", tmp_path / "code/helper.py")
        (tmp_path / "code/own.py").write_text(body)

    # A worker waits for the other, or else the first to start might be quick enough to run both trials.
    module(
        "import os, pathlib, time\n"
        "def network(config, classes):\n"
        "    import helper\n"
        "    where = os.environ['THAWTUNE_CACHE'] + ' ' + os.environ.get('CUDA_VISIBLE_DEVICES', '')\n"
        f"    pathlib.Path({str(tmp_path)!r}, 'built %d' % os.getpid()).write_text(where)\n"
        "    for _ in range(600 * where.endswith(' 0')):\n"
        f"        time.sleep(0.1 * (len(list(pathlib.Path({str(tmp_path)!r}).glob('built *'))) < 2))\n"
        "    return helper.Network(classes)\n"
    )
    resources = {"gpus": 0.5, "accelerator": "A10G"}
    values = settings(images, {"lr": RATES[:2]}, model="own:network", modules="code", resources=resources)
    with servers.cluster(tmp_path, nodes=0) as nodes:
        nodes.add(num_gpus=1, resources={"accelerator_type:T4": 1})
        process = thawtune_process(
            "run", sweep_file(tmp_path, values), "--out", tmp_path / "run", "--address", nodes.address
        )
        assert any(
            "Waiting for the cluster: a trial needs 1 CPU and 0.5 GPU of type A10G" in line
            for line in process.stdout
        )
        shutil.rmtree(tmp_path / "code")  # workers must get the module from the driver
        (tmp_path / f"built {process.pid}").unlink()
        nodes.add(num_cpus=2, num_gpus=1, resources={"accelerator_type:A10G": 1})
        finished(process)
    assert [path.read_text() for path in tmp_path.glob("built *")] == [f"{tmp_path}/node1/cache 0"] * 2


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_two_ranks_train_and_score_tags_or_numbers(task, tmp_path):
    data = write_task(tmp_path / "data", task, (61, 25))
    space = {"unfreeze_from_epoch": -1, "head_epoch": 2, "custom": {"marks": str(tmp_path), "mishap": "none"}}
    values = settings(data, space, resources={"workers": 2}, callbacks="tiny:rank_digests", epochs=5)
    finished(thawtune_process("run", sweep_file(tmp_path, values), "--out", tmp_path / "run"))
    assert len({(tmp_path / f"digest stack 5 {rank}").read_text() for rank in (0, 1)}) == 1
    results = thawtune.load(tmp_path / "run")
    evaluated = results.best_model().evaluate(data)[results.metric.removeprefix("val_")]
    assert evaluated == pytest.approx(results.best_trial.best_value, abs=1e-4) and evaluated > 0.6


def test_ranks_on_gpus_that_come_later_use_their_share_of_the_cpus(images, tmp_path):
    space, resources = {"custom": {"marks": str(tmp_path)}}, {"gpus": 1, "cpus": None, "workers": 2}
    file = sweep_file(tmp_path, settings(images, space, resources=resources, callbacks="tiny:note_threads"))
    with servers.cluster(tmp_path, nodes=0) as nodes:
        process = thawtune_process("run", file, "--out", tmp_path / "run", "--address", nodes.address)
        assert any("Waiting for the cluster" in line for line in process.stdout)
        nodes.add(num_cpus=4, num_gpus=2)
        assert "PyTorch finds no CUDA device" in finished(process)
    assert [path.name for path in tmp_path.glob("threads *")] == ["threads 2"]
    results = thawtune.load(tmp_path / "run")  # whose checkpoints were written behind
    assert (results.state, results.epochs_trained, results.epochs_recomputed) == ("finished", 3, 0)


def test_a_node_that_cannot_do_the_work_is_named_before_any_trial(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Ray puts the driver's directory on the workers' path
    (tmp_path / "old/thawtune-0.0.1.dist-info").mkdir(parents=True)
    (tmp_path / "old/thawtune-0.0.1.dist-info/METADATA").write_text("Name: thawtune\nVersion: 0.0.1\n")
    with servers.s3() as bucket, servers.cluster(tmp_path, nodes=0) as nodes:
        write_pack(
            catalog_of(images), thawtune.Data(path=images), Folder(f"{bucket.address}/data"), ffcv=False
        )
        no_s3 = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{servers.free_port()}"}
        for environment, data, out, words in (
            ({"PYTHONPATH": str(tmp_path / "old")}, images, tmp_path / "run", "has thawtune 0.0.1"),
            (no_s3, f"{bucket.address}/data", tmp_path / "run", "cannot read s3://"),
            (no_s3, images, f"{bucket.address}/run", "cannot write to the run folder"),
        ):
            node = nodes.add(environment)
            with pytest.raises(thawtune.InputError, match=f"The node .*id {node.node_id[:8]}\\) {words}"):
                thawtune.run(settings(data), out, address=nodes.address)
            nodes.cluster.remove_node(node)


def test_a_submitted_job_outlives_the_command_that_submitted_it(images, tmp_path):
    (tmp_path / "project").mkdir()
    shutil.copy(Path(__file__).parents[2] / "support/tiny.py", tmp_path / "project")
    sweep_file(tmp_path / "project", settings(images, modules="."))
    # One node: two on one machine would unpack the working directory over each other's.
    with servers.cluster(tmp_path, nodes=0, dashboard=True, head_cpus=1) as nodes:
        ray = str(Path(sys.executable).with_name("ray"))
        submit = [
            ray,
            "job",
            "submit",
            "--address",
            f"http://{nodes.cluster.webui_url}",
            "--no-wait",
            "--working-dir",
            ".",
        ]
        subprocess.run(
            [*submit, "--", *COMMAND, "run", "sweep.yaml", "--out", tmp_path / "run"],
            cwd=tmp_path / "project",
            check=True,
        )
        wait_for(
            lambda: (
                (tmp_path / "run/sweep.json").exists() and thawtune.load(tmp_path / "run").state == "finished"
            )
        )
    assert thawtune.load(tmp_path / "run").epochs_trained == 3


def test_a_full_disk_stops_the_sweep_and_a_resume_finishes_it(images, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=200k tmpfs disk
        "$@" run sweep.yaml --out disk/run; echo "status $?"; cp -r disk/run full
        mount -o remount,size=50m disk && "$@" resume disk/run && cp -r disk/run run"""
    sweep_file(tmp_path, settings(images, {"lr": RATES, "head_epoch": 1}, search={"max_concurrent": 1}))
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *COMMAND]
    output = finished(
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    )
    assert "No space left on device" in output and "status 1" in output and "Traceback" not in output
    assert 0 < len(epochs_of(tmp_path / "full")) < 9
    assert all(epoch in epochs_of(tmp_path / "run") for epoch in epochs_of(tmp_path / "full"))
    assert curves(thawtune.load(tmp_path / "run")) == clean_curves(images, tmp_path)


def test_ctrl_c_and_a_kill_in_mid_write_lose_no_finished_epoch(images, tmp_path):
    file, out = with_mishap(images, tmp_path, "wait", search={"max_concurrent": 1}), tmp_path / "my run"
    process = thawtune_process("run", file, "--out", out, start_new_session=True)
    wait_for(lambda: marks(tmp_path), process)
    os.killpg(process.pid, signal.SIGINT)
    output = finished(process, 1)
    assert f"thawtune resume '{out}'" in output and "Traceback" not in output
    assert [(trial.status, trial.epochs) for trial in thawtune.load(out).trials] == [("interrupted", 1)]
    (tmp_path / "marks/calm").touch()
    killed_in_mid_write = """
import os, sys
from thawtune.cli import main
from thawtune.trainables.io.storage import Folder
write = Folder.write
def dying(folder, name, content):
    if name == "trials/00001.json" and content.count(b'"key"') == 2:
        half = lambda path: open(path, "wb", 0).write(content[:99])
        folder.write_local(name, lambda path: (half(path), os.kill(os.getpid(), 9)))
    write(folder, name, content)
Folder.write = dying
main(sys.argv[1:])
"""
    killed = subprocess.run([sys.executable, "-c", killed_in_mid_write, "resume", out], check=False)
    kept = epochs_of(out)
    assert (killed.returncode, len(kept)) == (-signal.SIGKILL, 4)
    (state,) = out.glob(f"checkpoints/{kept[-1].checkpoint}.state.*")
    os.truncate(state, 100)
    out = out.rename(tmp_path / "moved")
    finished(thawtune_process("resume", out))
    assert (curves(thawtune.load(out)), epochs_of(out)[:4]) == (clean_curves(images, tmp_path), kept)


def test_on_a_joined_cluster_with_one_place_trials_start_in_the_order_given(images, tmp_path):
    space = {"lr": {"min": 0.001, "max": 0.1}}
    values = settings(images, space, epochs=2, search={"algorithm": "random", "trials": 12})
    with servers.cluster(tmp_path, nodes=1) as nodes:
        finished(
            thawtune_process(
                "run", sweep_file(tmp_path, values), "--out", tmp_path / "run", "--address", nodes.address
            )
        )
    trials = thawtune.load(tmp_path / "run").trials
    by_end = sorted(trials, key=lambda trial: trial.history[-1].finished_at)
    assert [trial.trial for trial in by_end] == list(range(15))
