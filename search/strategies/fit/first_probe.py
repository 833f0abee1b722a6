"""Runs a fit's first probe in the driver, so that there is a model before Ray has started."""

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.tasks import TrainingTask
from thawtune.spaces.fit_space import CANDIDATES
from thawtune.trainables.messages.job import Assignment, Failure, Job, Report

_MAX_MULTIPLY_ADDS = 5e11  # about ten seconds on one core


def _is_quick_and_safe(coordinator: Coordinator, task: TrainingTask) -> bool:
    """The driver runs no user's code, and is not long kept from hearing a request to stop."""
    job = coordinator.job
    config = task.plan.config
    if task.trial.role != "probe" or config.model not in CANDIDATES or job.sweep.runs_user_code:
        return False
    if job.allocation.workers > 1:
        return False
    images = job.catalog.training_count(config.train_limit) + len(job.catalog.splits["val"])
    return images * sum(job.model_info(config).multiply_adds) <= _MAX_MULTIPLY_ADDS


def _step_here(job: Job, assignment: Assignment) -> Report | Failure:
    import torch

    from thawtune.trainables.runtime.worker import Worker

    worker = Worker(job, owns_process=False)
    threads = torch.get_num_threads()
    try:
        worker.begin(assignment)
        return worker.attempt()
    finally:
        worker.end()
        torch.set_num_threads(threads)


def run_first_probe(coordinator: Coordinator) -> None:
    """Run a new fit's first trial, if it suits the driver. If it fails here, a worker tries it again."""
    task = coordinator.next_task()
    if not isinstance(task, TrainingTask) or not _is_quick_and_safe(coordinator, task):
        return
    try:
        assignment = coordinator.assign(task)
        coordinator.publish()
        outcome = _step_here(coordinator.job, assignment)
        if isinstance(outcome, Report):
            coordinator.received(task, outcome)
            coordinator.publish()
    except (KeyboardInterrupt, Exception) as error:
        coordinator.error = error
    if coordinator.error is not None:
        coordinator.close()
        raise coordinator.error
