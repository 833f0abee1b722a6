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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from thawtune.spaces.errors import InputError, SweepError
from thawtune.trainables.backend.hardware import Node
from thawtune.trainables.internals import ray_internals
from thawtune.trainables.patches import environment, patched

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # no URL, because a head would report even the opt-out
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds Ray to 127.0.0.1 on Linux too
}

_EMBEDDED_DEFAULTS = {
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the workers
    # Ray would start an idle worker for each CPU, which Tune cannot use. `ray.init` would wait for them, and
    # would wait for ever if one of them died.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}

# After a second `ray.init` in a process, the thread that sends the driver's metrics outlives `ray.shutdown`.
# If it wakes while the process exits, that ends in a segmentation fault.
_NO_METRICS = {"RAY_enable_metrics_collection": "0"}


@contextlib.contextmanager
def _plain_interpreter() -> Iterator[None]:
    """Give Ray a link to the interpreter if its path needs quoting, because Ray's shell does not quote it."""
    python = Path(sys.executable)
    with contextlib.ExitStack() as stack:
        if shlex.quote(str(python)) != str(python):
            # To the whole environment, or Python would not find its packages.
            link = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "environment")
            link.symlink_to(python.parents[1])
            stack.enter_context(patched(sys, executable=str(link / python.parent.name / python.name)))
        yield


def _hides_no_standard_module(folder: str) -> bool:
    """Ray puts the driver's folder first on its workers' path, where a `random.py` would hide Python's."""
    return not any(module.name in sys.stdlib_module_names for module in pkgutil.iter_modules([folder]))


@contextlib.contextmanager
def quiet_head() -> Iterator[None]:
    """Keep any Ray head or node that this process starts in the block on loopback.

    A head's API server asks the cloud metadata addresses for its provider, and no setting stops that. So it
    is not started; or, for the dashboard, is given a HOME with a launcher file that names a provider.
    """
    with environment(**_QUIET), _plain_interpreter(), tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")  # the auth token

        def start_api_server(start: Callable[[], None], has_dashboard: bool) -> None:
            if has_dashboard:
                user_base = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))
                with environment(HOME=home, PYTHONUSERBASE=user_base):
                    start()

        with (
            ray_internals.api_server_started_by(start_api_server),
            ray_internals.listening_on_loopback(),
            ray_internals.agent_on_a_free_port(),
        ):
            yield


def _make_token() -> None:
    """Write Ray's auth token. On its first start Ray would write it, and print a notice about it."""
    path = Path.home() / ".ray" / "auth_token"
    with contextlib.suppress(OSError):  # above all, where it exists
        path.parent.mkdir(0o700, exist_ok=True)  # Ray announces any other mode too
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_hex(32))


def is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def live_nodes() -> list[Node]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def cluster_address(address: str | None) -> str | None:
    """Return the address of the cluster to join, or None for an embedded Ray."""
    address = address or os.environ.get("RAY_ADDRESS") or None
    if address is not None and "://" in address:
        raise InputError(
            f"--address: {address} is not a head's HOST:PORT. From outside the cluster, use "
            "`ray job submit --address ... -- thawtune run ...`."
        )
    return None if address == "local" else address


def _check_reachable(address: str) -> None:
    """Fail quickly if nothing answers at the address. Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"--address: no Ray head answers at {address} ({error}). Give HOST:PORT.") from None


@contextlib.contextmanager
def connected(address: str | None, dashboard: bool = False) -> Iterator[str | None]:
    """Join a cluster or start an embedded Ray, and yield the address of its dashboard.

    A Ray that is already running is used and left running.
    """
    if is_running():
        yield None
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0"))
        # Ray Data's statistics would ask a Prometheus server every minute, until this process ends.
        stack.enter_context(environment(RAY_DATA_USAGE_DISABLED="1"))
        if not dashboard:
            stack.enter_context(environment(**_NO_METRICS))
        settings: dict[str, Any] = {"log_to_driver": False}
        if address is None:
            _make_token()
            defaults = {name: os.environ.get(name, value) for name, value in _EMBEDDED_DEFAULTS.items()}
            stack.enter_context(environment(**defaults))
            stack.enter_context(quiet_head())
            settings |= {"include_dashboard": dashboard, "dashboard_host": "127.0.0.1"}
        elif address != "auto":
            _check_reachable(address)
        import ray

        stack.enter_context(ray_internals.without_uv_upload())
        stack.enter_context(ray_internals.worker_path_filtered(_hides_no_standard_module))
        stack.callback(ray.shutdown)
        try:
            context = ray.init(address or "local", logging_level=logging.CRITICAL, **settings)
        except Exception as error:  # its start-up timeout is a bare one
            if address is None:
                raise SweepError(
                    f"Ray did not start: {' '.join(str(error).split())[:400]} The machine may be too busy, "
                    "or short of memory or of room in /tmp/ray, which has the logs."
                ) from None
            raise InputError(f"--address: cannot join {address}: {error}") from None
        yield context.dashboard_url


def embedded_ray() -> contextlib.AbstractContextManager[str | None]:
    """Keep one Ray on loopback running for a block, for several sweeps or a Tuner of your own."""
    return connected(None)
