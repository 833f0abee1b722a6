"""The private names of Ray that thawtune needs. None has a public equivalent.

Each function imports Ray itself, so that code below Ray can import this module without it.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from thawtune.trainables.patches import patched


def cpu_count() -> float:
    """Return the CPUs that Ray would find here. It respects a container's limit."""
    from ray._private.utils import get_num_cpus

    return float(get_num_cpus())


def _gpu_manager() -> Any:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager

    return NvidiaGPUAcceleratorManager


def visible_gpu_ids() -> list[str] | None:
    """Return the ids in CUDA_VISIBLE_DEVICES, or None if every GPU is visible."""
    return _gpu_manager().get_current_process_visible_accelerator_ids()


def gpu_count() -> int:
    """Return the GPUs that Ray would find here."""
    installed = int(_gpu_manager().get_current_node_num_accelerators())
    visible = visible_gpu_ids()
    return installed if visible is None else min(installed, len(visible))


def gpu_type() -> str | None:
    """Return the name that Ray gives this machine's GPUs in `accelerator_type`."""
    return _gpu_manager().get_current_node_accelerator_type()


@contextlib.contextmanager
def api_server_started_by(start: Callable[[Callable[[], None], bool], None]) -> Iterator[None]:
    """Let `start` decide whether a new head starts its API server.

    It is called with a function that starts the server, and with whether the dashboard was asked for.
    """
    from ray._private.node import Node

    original = Node.start_api_server

    def start_api_server(node: Any, *, include_dashboard: bool | None, **settings: Any) -> None:
        start(lambda: original(node, include_dashboard=True, **settings), bool(include_dashboard))

    with patched(Node, start_api_server=start_api_server):
        yield


def listening_on_loopback() -> contextlib.AbstractContextManager[None]:
    """Bind new nodes to 127.0.0.1. Ray reads the variable for this only when it is imported."""
    from ray._private import ray_constants

    return patched(ray_constants, ENABLE_RAY_CLUSTER=False)


def agent_on_a_free_port() -> contextlib.AbstractContextManager[None]:
    """Let a new head's agent listen on any free port. `ray.init` has no setting for that.

    Of two heads that ask for Ray's fixed port, the second starts all the same, and then takes no jobs.
    """
    from ray._private.parameter import RayParams

    return patched(
        RayParams, __init__=functools.partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)
    )


def without_uv_upload() -> contextlib.AbstractContextManager[None]:
    """Stop Ray from uploading the working directory under `uv run`. It reads its variable only on import."""
    from ray._private import ray_constants

    return patched(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)


def worker_path_filtered(keep: Callable[[str], bool]) -> contextlib.AbstractContextManager[None]:
    """Filter the driver's folders that Ray puts at the front of its workers' `sys.path`."""
    from ray.job_config import JobConfig

    original = JobConfig._serialize

    def serialize(config: JobConfig) -> Any:
        config._py_driver_sys_path = [folder for folder in config._py_driver_sys_path if keep(folder)]
        return original(config)

    return patched(JobConfig, _serialize=serialize)


def _local_node() -> Any:
    """Return the node that this process has started or joined, or None."""
    worker = sys.modules.get("ray._private.worker")
    return getattr(worker, "_global_node", None)


def head_processes() -> list[Any]:
    """Return the raylet and the GCS as Popen objects, if this process has started them."""
    started = getattr(_local_node(), "all_processes", {})
    return [info.process for name in ("raylet", "gcs_server") for info in started.get(name, ())]


def logs_folder() -> Path:
    return Path(_local_node().get_logs_dir_path())


def actor_of(trial: Any) -> Any:
    """Return the actor that runs a Tune trial, or None."""
    return trial.temporary_state.ray_actor


def skip_snapshots(trial: Any) -> None:
    """Keep Tune from serialising a trial for its snapshots, which thawtune never reads."""
    trial.get_json_state = lambda: ("{}", "{}")


def metric_and_mode(scheduler_or_searcher: Any) -> tuple[str | None, str | None]:
    return getattr(scheduler_or_searcher, "_metric", None), getattr(scheduler_or_searcher, "_mode", None)


def time_attribute(scheduler: Any) -> str | None:
    return getattr(scheduler, "_time_attr", None)


def has_space(searcher: Any) -> bool:
    return bool(getattr(searcher, "_space", None))


def stopper_of(dataset: Any) -> Callable[[], None]:
    """Return a function that ends a Ray Dataset's execution from another thread, also before any result."""
    executors = []
    original = dataset._create_executor

    def create_executor() -> Any:
        executors.append(original())
        return executors[-1]

    def stop() -> None:
        for executor in executors:
            executor.shutdown(force=False)
            if executor.is_alive():
                executor.join()

    dataset._create_executor = create_executor
    return stop


def waits_for_resources(tune_controller: Any, trial: Any) -> bool:
    """Return whether a pending trial has neither an actor nor the resources on which one is starting."""
    controller = tune_controller._tune_controller  # schedulers get it in a wrapper
    actor = controller._trial_to_actor.get(trial)
    return actor is None or actor in controller._actor_manager.pending_actors
