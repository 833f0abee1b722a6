"""Runs a coordinator's tasks as the trials of a Ray Tuner."""

import contextlib
import dataclasses
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from ray import tune
from ray.exceptions import RayError

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.tune.dispatch import Dispatch, TaskCallback, TaskScheduler, TaskSearcher, TaskStopper
from thawtune.search.tune.memory import MemoryWatch
from thawtune.search.tune.scheduler_link import SchedulerLink
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.patches import environment, restoring_signal_handlers
from thawtune.trainables.runtime.trainable import trainable_for

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "30",  # by default it waits ten minutes for an actor that does not stop
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # its snapshots cannot carry a resume; the run folder does
    "TUNE_MAX_PENDING_TRIALS_PG": "64",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner even at verbose=0
}


def _stopping_on_signals(coordinator: Coordinator) -> contextlib.AbstractContextManager[None]:
    """Make the first Ctrl-C or SIGTERM stop the sweep between two commits. A second does not wait."""

    def stop(number: int, frame: object) -> None:
        if isinstance(coordinator.error, KeyboardInterrupt):
            raise KeyboardInterrupt
        coordinator.error = KeyboardInterrupt()

    return restoring_signal_handlers(stop)


@contextlib.contextmanager
def _without_noise() -> Iterator[None]:
    with contextlib.ExitStack() as stack, warnings.catch_warnings(), environment(**_TUNE_SETTINGS):
        for logger in map(logging.getLogger, ("ray", "ray.tune")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module="ray")
        yield


@contextlib.contextmanager
def _without_rays_own_words(coordinator: Coordinator, memory: MemoryWatch) -> Iterator[None]:
    """Turn an error of Ray's, also one that comes up in our own parts, into one that says what to do."""
    try:
        yield
    except Exception as error:
        coordinator.error = coordinator.error or error
    causes = []
    cause = coordinator.error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    if any(isinstance(cause, RayError) for cause in causes) and not isinstance(causes[0], ThawtuneError):
        text = " ".join(map(str, causes))
        coordinator.error = memory.failure("Ray has lost one of its processes", text)


def run_tasks(
    coordinator: Coordinator, link: SchedulerLink, callbacks: Sequence[tune.Callback], may_grow: bool
) -> None:
    """Run a Tuner until the coordinator has no task left. The first task has been handed out already."""
    ready = list(coordinator.active)
    job = dataclasses.replace(coordinator.job, allocation=ready[-1].allocation or coordinator.job.allocation)
    dispatch = Dispatch(coordinator, link, may_grow, ready, job.allocation)
    callback = TaskCallback(dispatch, callbacks)
    stopper = TaskStopper(dispatch)
    with (
        tempfile.TemporaryDirectory() as scratch,
        _without_noise(),
        _stopping_on_signals(coordinator),
        _without_rays_own_words(coordinator, dispatch.memory),
    ):
        tune.Tuner(
            trainable_for(job),
            tune_config=tune.TuneConfig(
                search_alg=TaskSearcher(dispatch),
                scheduler=TaskScheduler(dispatch),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=os.path.basename(scratch),
                storage_path=scratch,
                verbose=0,
                stop=stopper,
                callbacks=[callback],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    for trial in callback.shown:  # what the user's callbacks wrote there would go with Ray's session
        own = Path(str(trial.local_path))
        for file in (file for file in own.rglob("*") if file.is_file()):
            job.folder.upload(f"tune/{trial.trial_id[-5:]}_{file.relative_to(own.parent)}", str(file))
    if stopper.gave_up:
        coordinator.active.clear()
        if coordinator.next_task() is not None:  # the test split may still be due
            run_tasks(coordinator, link, (), may_grow)
    elif dispatch.ready and coordinator.error is None:  # it needs another allocation
        run_tasks(coordinator, link, (), may_grow)
