"""Lets sweeps train in this process, with the real driver and Composer but no Ray."""

import contextlib
from unittest import mock

from thawtune.search.tune import tuner
from thawtune.trainables.cluster import ray_start
from thawtune.trainables.messages.job import Failure
from thawtune.trainables.runtime.worker import Worker


@contextlib.contextmanager
def without_ray():
    """Yields the outcomes of the steps."""
    steps = []

    def run_tasks(coordinator, link, callbacks, may_grow):
        worker, (task,) = Worker(coordinator.job), coordinator.active
        while task is not None:
            worker.begin(coordinator.assign(task))
            while coordinator.error is None:
                steps.append(outcome := worker.attempt())
                if not coordinator.received(task, outcome):
                    break
                if isinstance(outcome, Failure) or task.has_new_plan:
                    worker.begin(coordinator.assign(task))
            coordinator.tick()
            task = coordinator.next_task()
        worker.end()

    with (
        mock.patch.object(tuner, "run_tasks", run_tasks),
        mock.patch.object(ray_start, "connected", lambda *arguments: contextlib.nullcontext()),
    ):
        yield steps
