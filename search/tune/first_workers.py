"""The workers that a new head starts with itself.

`ray.init` waits for all of them, and for ever if one dies or is killed for being slow. So they are awaited
here first, where that can fail.
"""

import contextlib
import importlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thawtune.spaces.errors import SweepError
from thawtune.trainables.patches import environment, patched

_FLAG = "--num_prestart_python_workers="
_LIMIT = "RAY_worker_register_timeout_seconds"
_RAYS_LIMIT = 60


def last_complaint() -> str:
    """The last line that this node's Ray has written about its workers, and where to read on."""
    from ray._private import worker

    node: Any = worker._global_node  # which is set before the driver has connected
    logs = Path(node.get_logs_dir_path())
    with contextlib.suppress(OSError):
        for line in reversed((logs / "raylet.err").read_text(errors="replace").splitlines()):
            if line.strip() and not line.startswith("["):  # those are Ray's own, and say only that it waits
                return f"Its log ends with: {line[:300]} (see {logs})"
    return f"See {logs}."


def _await(count: int, logs: Path) -> None:
    """A worker opens its own log once it has registered."""
    seconds = int(os.environ.get(_LIMIT, _RAYS_LIMIT))
    began = time.monotonic()
    while len(list(logs.glob("worker-*.out"))) < count:
        if time.monotonic() - began > seconds:
            advice = f"On a slow disk, give them longer, as with {_LIMIT}={5 * seconds}."
            raise SweepError(f"Ray's first workers did not start in {seconds} s. {advice} {last_complaint()}")
        time.sleep(0.01)


@contextlib.contextmanager
def first_workers(count: int) -> Iterator[None]:
    """For a block with `ray.init`, which by itself would start one for each CPU."""
    from ray._private import ray_constants, services, worker

    if os.environ.get(ray_constants.LOGGING_REDIRECT_STDERR_ENVIRONMENT_VARIABLE) == "1":
        count = 0  # there are no logs to tell by
    start = services.start_ray_process
    connect = worker.connect

    def start_process(command: list[str], *arguments: Any, **settings: Any) -> Any:
        own = [f"{_FLAG}{count}" if part.startswith(_FLAG) else part for part in command]
        with environment(RAY_enable_worker_prestart="1"):  # at once, and not when the driver connects
            process = start(own, *arguments, **settings)
        if count and any(part.startswith(_FLAG) for part in command):  # the raylet, which takes a while
            importlib.import_module("torch")
        return process

    def connect_driver(node: Any, *arguments: Any, **settings: Any) -> None:
        _await(count, Path(node.get_logs_dir_path()))
        connect(node, *arguments, **settings)

    with patched(services, start_ray_process=start_process), patched(worker, connect=connect_driver):
        yield
