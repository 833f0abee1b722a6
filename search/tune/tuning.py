"""Runs a coordinator's tasks as the trials of a Ray Tuner."""

import contextlib
import logging
import os
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from thawtune.search.scheduling.coordinator import Coordinator, Task
from thawtune.search.setup.preflight import live_nodes
from thawtune.search.views.progress import Progress
from thawtune.trainables.patching import environment
from thawtune.trainables.runtime.job import Failure, Job, Report
from thawtune.trainables.runtime.trainable import SweepTrainable, placement

T = TypeVar("T")
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # its snapshots cannot carry a resume; the run folder does
    "TUNE_MAX_PENDING_TRIALS_PG": "64",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner even at verbose=0
}


class Dispatch:
    """Pairs Tune's trials with tasks. A trial that goes on after a fault is a new one to Tune."""

    def __init__(self, coordinator: Coordinator, job: Job, progress: Progress, may_grow: bool) -> None:
        self._coordinator, self._progress, self._may_grow = coordinator, progress, may_grow
        self._allocation = job.allocation
        self._cap = job.sweep.search.max_concurrent
        self._ready = list(coordinator.active)
        self._tasks: dict[str, Task] = {}
        self._limit, self._counted = 1, -1.0
        self.gave_up_waiting = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Tune pickles its parts for snapshots that are never read

    def guarded(self, action: Callable[[], T], otherwise: T) -> T:
        """An error ends the sweep in good order, and is raised once Tune has stopped its actors."""
        try:
            return otherwise if self._coordinator.error is not None else action()
        except Exception as error:
            self._coordinator.error = error
            return otherwise

    def _count_places(self) -> None:
        if time.monotonic() - self._counted < 2:
            return
        self._counted, places = time.monotonic(), self._allocation.trials_on(live_nodes())
        if not places:
            self._progress.note(
                f"Waiting for the cluster: a trial needs {self._allocation}, which no node has yet. "
                "An autoscaler may bring one; otherwise press Ctrl-C and lower `resources`."
            )
        # Trials that wait for a place are what makes an autoscaler add nodes.
        self._limit = (
            self._cap if self._cap and self._may_grow else places + self._may_grow * (1 + places // 4)
        )
        self._limit = min(self._limit, self._cap or self._limit)

    def suggest(self, tune_id: str) -> Any:
        self._count_places()
        if len(self._tasks) >= max(1, self._limit):
            return None
        task = self._ready.pop() if self._ready else self._coordinator.next_task()
        if task is None:
            return None if self._tasks else Searcher.FINISHED
        self._tasks[tune_id] = task
        return {"assignment": task.assignment.model_dump_json()}

    def started(self, tune_id: str) -> None:
        self._coordinator.started(self._tasks[tune_id])

    def goes_on(self, tune_id: str, result: dict[str, Any]) -> bool:
        task = self._tasks[tune_id]
        if "failure" in result:
            self._coordinator.failed(task, Failure.model_validate_json(result["failure"]))
        elif self._coordinator.reported(task, Report.model_validate_json(result["report"])):
            return True
        del self._tasks[tune_id]
        return False

    def lost(self, tune_id: str, error: str) -> None:
        last_line = next((line.strip() for line in reversed(error.splitlines()) if line.strip()), "")
        failure = Failure(kind="lost", message=f"its worker died: {last_line[:300]}", traceback=error)
        self._coordinator.failed(self._tasks.pop(tune_id), failure)

    def should_stop(self) -> bool:
        self._coordinator.tick()
        # A trial that is still waiting for a place has no epoch to finish.
        waiting = [task for task in self._tasks.values() if not task.started and not task.finish]
        if self._coordinator.out_of_time and waiting and len(waiting) == len(self._tasks):
            self._coordinator.withdraw(waiting)
            self.gave_up_waiting = True
        return self.gave_up_waiting


class _Part:
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch


class _Searcher(_Part, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.dispatch.guarded(lambda: self.dispatch.suggest(trial_id), Searcher.FINISHED)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler and the callback have told the coordinator."""

    def save(self, checkpoint_path: str) -> None:
        """The run folder is the record."""


class _Scheduler(_Part, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        goes_on = self.dispatch.guarded(lambda: self.dispatch.goes_on(trial.trial_id, result), False)
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Tune starts pending trials in order by itself; the inherited search visits every finished one."""


class _Callback(_Part, tune.Callback):
    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.dispatch.guarded(lambda: self.dispatch.started(trial.trial_id), None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.dispatch.guarded(lambda: self.dispatch.lost(trial.trial_id, str(trial.get_error())), None)


class _Stopper(_Part, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.dispatch.guarded(self.dispatch.should_stop, True)


@contextlib.contextmanager
def _stopping_on_signals(coordinator: Coordinator) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM stops the sweep between two commits. A second does not wait."""

    def stop(number: int, frame: object) -> None:
        if isinstance(coordinator.error, KeyboardInterrupt):
            raise KeyboardInterrupt
        coordinator.error = KeyboardInterrupt()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextlib.contextmanager
def _without_noise() -> Iterator[None]:
    loggers = {logging.getLogger(name): logging.getLogger(name).level for name in ("ray", "ray.tune")}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), environment(**_TUNE_SETTINGS):
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def run_tasks(coordinator: Coordinator, job: Job, progress: Progress, may_grow: bool) -> None:
    """Until the coordinator has no task left. It has handed out the first."""
    trainable = tune.with_resources(tune.with_parameters(SweepTrainable, job=job), placement(job))
    while coordinator.active and coordinator.error is None:
        dispatch = Dispatch(coordinator, job, progress, may_grow)
        with tempfile.TemporaryDirectory() as scratch, _without_noise(), _stopping_on_signals(coordinator):
            tune.Tuner(
                trainable,
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(dispatch),
                    scheduler=_Scheduler(dispatch),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=os.path.basename(scratch),
                    storage_path=scratch,
                    verbose=0,
                    stop=_Stopper(dispatch),
                    callbacks=[_Callback(dispatch)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        if not dispatch.gave_up_waiting:
            return
        coordinator.next_task()  # the test split may still be due
