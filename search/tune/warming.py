"""Starts a sweep's own Ray without what it does not need, and with its first workers already importing."""

import contextlib
from collections.abc import Iterator

from thawtune.search.scheduling.cost_model import Compute
from thawtune.search.tune import ray_start
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import this_machine
from thawtune.trainables.patches import environment, patched
from thawtune.trainables.runtime.loading import preloading

_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # which Tune would pass on
    "RAY_idle_worker_killing_time_threshold_ms": str(24 * 3600 * 1000),  # they wait for the driver
}


def _nothing(node: object) -> None:
    pass


def _first_workers(sweep: Sweep) -> int:
    machine = this_machine()
    search = sweep.search
    # A process that has looked for CUDA keeps the cards that it saw then, whichever Ray gives it later.
    if machine["GPU"] > 1 or sweep.resources.workers > 1:
        return 0
    trials = search.trial_limit if search.is_fit else min(search.trial_limit, sweep.full_space.size)
    return int(min(Compute.of(sweep, [machine], is_dedicated=True).workers, trials + 3 * search.runs_recipes))


@contextlib.contextmanager
def _lean() -> Iterator[None]:
    """Ray would start processes that only serve its dashboard or an autoscaler."""
    from ray._private import node, utils

    with (
        patched(node.Node, start_monitor=_nothing, start_log_monitor=_nothing),
        patched(utils, get_dashboard_dependency_error=ImportError),
    ):
        yield


@contextlib.contextmanager
def warm_ray(sweep: Sweep, dashboard: bool) -> Iterator[str | None]:
    """As `ray_start.connected`."""
    workers = _first_workers(sweep)
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(**_SETTINGS, **(preloading(sweep) if workers else {})))
        with contextlib.nullcontext() if dashboard else _lean():
            url = stack.enter_context(ray_start.connected(None, dashboard, workers))
        from ray.tune.execution import class_cache

        # Variables of its own would give an actor a new process. Here all inherit the driver's anyway.
        stack.enter_context(patched(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=set()))
        yield url
