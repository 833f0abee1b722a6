"""Starts an embedded Ray that listens on loopback and contacts nothing, or joins a cluster."""

import contextlib
import logging
import os
import pkgutil
import secrets
import shlex
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from thawtune.search.tune.first_workers import first_workers
from thawtune.spaces.errors import InputError, SweepError
from thawtune.trainables.patches import environment, patched

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # no URL, because a head would report even the opt-out
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds Ray to 127.0.0.1 on Linux too
}


@contextlib.contextmanager
def _plain_interpreter() -> Iterator[None]:
    """Ray starts a worker through a shell without quoting the interpreter's path, so it is given a link."""
    python = Path(sys.executable)
    with contextlib.ExitStack() as stack:
        if shlex.quote(str(python)) != str(python):
            # To the whole environment, or Python would not find its packages.
            link = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "environment")
            link.symlink_to(python.parents[1])
            stack.enter_context(patched(sys, executable=str(link / python.parent.name / python.name)))
        yield


def _without_shadows() -> contextlib.AbstractContextManager[None]:
    """Ray puts the driver's folder first on its workers' path, where a `random.py` would hide Python's."""
    from ray.job_config import JobConfig

    serialize = JobConfig._serialize

    def hides(folder: str) -> bool:
        return any(module.name in sys.stdlib_module_names for module in pkgutil.iter_modules([folder]))

    def filtered(config: JobConfig) -> Any:
        config._py_driver_sys_path = [folder for folder in config._py_driver_sys_path if not hides(folder)]
        return serialize(config)

    return patched(JobConfig, _serialize=filtered)


@contextlib.contextmanager
def quiet_head() -> Iterator[None]:
    """Any Ray head or node that this process starts in the block stays on loopback.

    A head's API server asks the cloud metadata addresses for its provider, and no setting stops that. So it
    is not started; or, for the dashboard, is given a HOME with a launcher file that names a provider.
    """
    with environment(**_QUIET), _plain_interpreter(), tempfile.TemporaryDirectory() as home:
        from ray._private import node, ray_constants

        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")  # the auth token
        start = node.Node.start_api_server

        def start_api_server(self: Any, *, include_dashboard: bool | None, **settings: Any) -> None:
            if include_dashboard:
                user_base = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))
                with environment(HOME=home, PYTHONUSERBASE=user_base):
                    start(self, include_dashboard=True, **settings)

        with (
            patched(node.Node, start_api_server=start_api_server),
            patched(ray_constants, ENABLE_RAY_CLUSTER=False),  # in case Ray was imported before
        ):
            yield


def _make_token() -> None:
    """Ray would write this file itself on its first start, and announce it from C++ on the terminal."""
    path = Path.home() / ".ray" / "auth_token"
    with contextlib.suppress(OSError):  # above all, where it exists
        path.parent.mkdir(0o700, exist_ok=True)  # Ray announces any other mode too
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_hex(32))


def is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def cluster_address(address: str | None) -> str | None:
    """Where to join, or None for an embedded Ray."""
    address = address or os.environ.get("RAY_ADDRESS") or None
    if address is not None and "://" in address:
        raise InputError(
            f"--address: {address} is not a head's HOST:PORT. From outside the cluster, use "
            "`ray job submit --address ... -- thawtune run ...`."
        )
    return None if address == "local" else address


def _check_reachable(address: str) -> None:
    """Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"--address: no Ray head answers at {address} ({error}). Give HOST:PORT.") from None


@contextlib.contextmanager
def connected(address: str | None, dashboard: bool = False, workers: int = 0) -> Iterator[str | None]:
    """Yields the dashboard's address. A Ray that is already running is used and left running.

    An embedded one starts with so many `workers`.
    """
    if is_running():
        yield None
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0"))
        settings: dict[str, Any] = {"log_to_driver": False}
        if address is None:
            _make_token()
            # Ray's default, 15, lets any other busy process starve the workers.
            stack.enter_context(environment(RAY_worker_niceness=os.environ.get("RAY_worker_niceness", "0")))  # noqa: SIM112
            stack.enter_context(quiet_head())
            settings |= {"include_dashboard": dashboard, "dashboard_host": "127.0.0.1"}
        elif address != "auto":
            _check_reachable(address)
        import ray
        from ray._private import ray_constants

        # Under `uv run`, Ray would upload the working directory. It reads its variable only on import.
        stack.enter_context(patched(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False))
        stack.enter_context(_without_shadows())
        stack.callback(ray.shutdown)
        try:
            with contextlib.nullcontext() if address else first_workers(workers):
                context = ray.init(address or "local", logging_level=logging.CRITICAL, **settings)
        except SweepError:
            raise
        except Exception as error:  # its start-up timeout is a bare one
            if address is None:
                raise SweepError(
                    f"Ray did not start: {' '.join(str(error).split())[:400]} The machine may be too busy, "
                    "or short of memory or of room in /tmp/ray, which has the logs."
                ) from None
            raise InputError(f"--address: cannot join {address}: {error}") from None
        yield context.dashboard_url


def embedded_ray() -> contextlib.AbstractContextManager[str | None]:
    """Keeps one Ray on loopback running for a block, for several sweeps or a Tuner of your own."""
    return connected(None)
