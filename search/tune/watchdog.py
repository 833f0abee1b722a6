"""Notices where nothing happens: a step that does not end, or a sweep in which no trial runs."""

import contextlib
import math
import time
from collections.abc import Mapping

import psutil
import ray
from ray.tune.experiment import Trial as TuneTrial

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.tasks import Task
from thawtune.search.tune.exit_guard import own_ray_has_died, own_workers
from thawtune.search.tune.memory import MemoryWatch
from thawtune.spaces.errors import SweepError
from thawtune.spaces.units import duration_text
from thawtune.trainables.internals import ray_internals
from thawtune.trainables.messages.job import Failure

NOTE_SECONDS = 45.0
GIVE_UP_SECONDS = 300.0  # without any running trial
# A worker counts as started once it has lived this long. A broken worker dies sooner.
_SETTLED_SECONDS = 2.0
# The workers count as idle once none has been seen working for this long.
_REST_SECONDS = 10.0


class _StartingWorkers:
    """Tells a worker that is slowly importing its libraries from workers that die or never begin."""

    def __init__(self) -> None:
        self._looked_at = -math.inf
        self._busy_at = -math.inf

    def are_busy(self) -> bool:
        now = time.monotonic()
        if now - self._looked_at >= 1:
            self._looked_at = now
            if any(map(self._is_working, own_workers())):
                self._busy_at = now
        return now - self._busy_at < _REST_SECONDS

    @staticmethod
    def _is_working(worker: psutil.Process) -> bool:
        """Return whether a worker has lived a while, and wants a core or waits for a disk."""
        try:
            is_worker = any("default_worker" in word or word.startswith("ray::") for word in worker.cmdline())
            is_settled = time.time() - worker.create_time() > _SETTLED_SECONDS
            return (
                is_worker
                and is_settled
                and worker.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            )
        except psutil.Error:
            return False


class Watchdog:
    def __init__(
        self, coordinator: Coordinator, tasks: Mapping[TuneTrial, Task], may_grow: bool, memory: MemoryWatch
    ) -> None:
        self._memory = memory
        self._workers = _StartingWorkers()
        self._coordinator = coordinator
        self._tasks = tasks
        self._may_grow = may_grow
        self._began: dict[TuneTrial, float] = {}  # each one's step
        self._last_active = time.monotonic()
        self._has_spoken = False
        self.killed: dict[TuneTrial, Failure] = {}

    def stepped(self, trial: TuneTrial) -> None:
        self._began[trial] = time.monotonic()
        self._last_active = self._began[trial]

    def check(self) -> None:
        if own_ray_has_died():
            raise self._memory.failure("Ray has died")
        self._began = {trial: began for trial, began in self._began.items() if trial in self._tasks}
        now = time.monotonic()
        running = [t for t in self._began if t.status == TuneTrial.RUNNING]
        for trial in running:
            failure = self._coordinator.verdict_on(self._tasks[trial], now - self._began[trial])
            actor = ray_internals.actor_of(trial)
            if failure is not None and actor is not None and trial not in self.killed:
                self.killed[trial] = failure
                ray.kill(actor)
        if running or not self._tasks:
            self._last_active = now
            self._has_spoken = False
            return
        idle = now - self._last_active
        are_paused = all(t.status == TuneTrial.PAUSED for t in self._tasks)
        if idle > NOTE_SECONDS / 2 and not are_paused and self._workers.are_busy():
            if idle > NOTE_SECONDS:
                self._coordinator.progress.note(
                    "The workers are still starting. The machine is busy or slow."
                )
            return
        # On a cluster, a place may yet come free or be added.
        if idle > GIVE_UP_SECONDS and (are_paused or not self._may_grow):
            raise SweepError(f"No trial has run for {duration_text(idle)}. {self._cause(are_paused)}")
        if idle > NOTE_SECONDS and not self._has_spoken:
            self._has_spoken = True
            self._coordinator.progress.note(
                f"No trial has run for {duration_text(NOTE_SECONDS)}. {self._cause(are_paused)}"
            )

    def _cause(self, are_paused: bool) -> str:
        if are_paused:
            return "The scheduler has paused every trial and resumes none."
        if not self._may_grow:
            return f"Ray starts no worker. {_last_log_line()}"
        free = ray.available_resources()
        return (
            f"Ray has started no worker with {self._coordinator.job.allocation}. Of the cluster, "
            f"{free.get('CPU', 0):g} CPUs and {free.get('GPU', 0):g} GPUs are free. {_last_log_line()}"
        )


def _last_log_line() -> str:
    """Return the last line that this node's Ray has logged about its workers, and where the logs are."""
    logs = ray_internals.logs_folder()
    with contextlib.suppress(OSError):
        for line in reversed((logs / "raylet.err").read_text(errors="replace").splitlines()):
            if line.strip() and not line.startswith("["):  # those are Ray's own, and say only that it waits
                return f"Its log ends with: {line[:300]} (see {logs})"
    return f"See {logs}."
