"""Each private name of Ray still does what thawtune relies on."""

import time
from unittest import mock

import psutil
import pytest
import ray
from ray import tune
from ray._private import ray_constants, worker
from ray._private.runtime_env import uv_runtime_env_hook
from ray.job_config import JobConfig
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search.optuna import OptunaSearch

from thawtune.trainables.internals import ray_internals


def test_the_cpus_and_gpus_are_those_that_ray_finds(shared_ray):
    resources = ray.cluster_resources()
    assert ray_internals.cpu_count() == resources["CPU"]
    assert ray_internals.gpu_count() == resources.get("GPU", 0)
    assert (ray_internals.gpu_type() is None) == ("GPU" not in resources)


def test_visible_gpus_follow_the_environment(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    assert ray_internals.visible_gpu_ids() == ["1", "3"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert ray_internals.visible_gpu_ids() is None


def test_the_embedded_head_is_found_and_listens_on_loopback(shared_ray):
    raylet, gcs = (psutil.Process(process.pid) for process in ray_internals.head_processes())
    assert (raylet.name(), gcs.name()) == ("raylet", "gcs_server")
    assert (ray_internals.logs_folder() / "raylet.out").exists()
    listening = [c for c in gcs.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} == {"127.0.0.1"}


def test_the_embedded_head_has_no_api_server(shared_ray):
    commands = [
        " ".join(child.as_dict(["cmdline"])["cmdline"] or ()) for child in psutil.Process().children()
    ]
    assert [command for command in commands if "gcs_server" in command]
    assert not [command for command in commands if "dashboard/dashboard.py" in command]


def test_the_embedded_head_leaves_the_agents_fixed_port_to_other_heads(shared_ray):
    port = worker._global_node.dashboard_agent_listen_port  # -1 if the agent could not listen
    assert port > 0
    assert port != ray_constants.DEFAULT_DASHBOARD_AGENT_LISTEN_PORT


def test_ray_does_not_look_for_uv(monkeypatch):
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    with mock.patch.object(uv_runtime_env_hook, "_get_uv_run_cmdline", return_value=None) as looked:
        with ray_internals.without_uv_upload():
            worker._maybe_modify_runtime_env({}, False)
        looked.assert_not_called()
        worker._maybe_modify_runtime_env({}, False)
        looked.assert_called()


def test_the_workers_path_is_filtered():
    config = JobConfig(_py_driver_sys_path=["/kept", "/dropped"])
    with ray_internals.worker_path_filtered(lambda folder: folder == "/kept"):
        serialised = config._serialize()
    assert b"/kept" in serialised
    assert b"/dropped" not in serialised


def test_a_trials_actor_is_found_and_its_snapshot_skipped():
    trial = Trial("name", stub=True)
    assert ray_internals.actor_of(trial) is None
    actor = mock.Mock()
    trial.set_ray_actor(actor)
    assert ray_internals.actor_of(trial) is actor
    assert callable(Trial.get_json_state)
    ray_internals.skip_snapshots(trial)
    assert trial.get_json_state() == ("{}", "{}")


@pytest.mark.parametrize("kind", [ASHAScheduler, OptunaSearch])
def test_the_metric_and_mode_of_a_part_are_read(kind):
    assert ray_internals.metric_and_mode(kind(metric="val_loss", mode="min")) == ("val_loss", "min")


def test_a_schedulers_time_and_a_searchers_space_are_read():
    assert ray_internals.time_attribute(ASHAScheduler(time_attr="time_total_s")) == "time_total_s"
    assert ray_internals.has_space(OptunaSearch({"lr": tune.uniform(0, 1)}, metric="val_loss", mode="min"))
    assert not ray_internals.has_space(OptunaSearch())


@pytest.mark.thorough
def test_a_trial_waits_for_resources_only_until_it_has_a_place(shared_ray, tmp_path):
    seen = set()

    class Watcher(FIFOScheduler):
        def choose_trial_to_run(self, tune_controller):
            trials = tune_controller.get_trials()
            if [trial.status for trial in trials] == [Trial.RUNNING, Trial.PENDING]:
                seen.add(tuple(ray_internals.waits_for_resources(tune_controller, t) for t in trials))

    def train(config):
        time.sleep(1)

    whole_machine = tune.with_resources(train, {"cpu": ray.cluster_resources()["CPU"]})
    settings = tune.TuneConfig(scheduler=Watcher(), num_samples=2)
    tune.Tuner(
        whole_machine, tune_config=settings, run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    ).fit()
    assert seen == {(False, True)}
