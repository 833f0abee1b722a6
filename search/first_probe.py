"""Runs a fit's first probe in the driver, so that there is a model before Ray has started."""

import torch

from thawtune.search.scheduling.coordinator import Coordinator
from thawtune.search.scheduling.tasks import TrainingTask
from thawtune.spaces.fit_space import CANDIDATES
from thawtune.trainables.runtime.worker import Worker

_MAX_MULTIPLY_ADDS = 5e11  # about ten seconds on one core


def _is_quick_and_safe(coordinator: Coordinator, task: TrainingTask) -> bool:
    """The driver runs no user's code, holds no GPU, and is not kept from hearing a request to stop."""
    job = coordinator.job
    config = task.plan.config
    if task.trial.trial != 0 or config.model not in CANDIDATES or job.sweep.runs_user_code:
        return False
    if job.allocation.gpus or job.allocation.workers > 1:
        return False
    splits = job.catalog.splits
    images = len(splits["train"].part(config.train_limit)) + len(splits["val"])
    return images * sum(job.model_info(config).multiply_adds) <= _MAX_MULTIPLY_ADDS


def run_first_probe(coordinator: Coordinator) -> None:
    """Run the coordinator's one active task if it suits the driver, and make the next one active."""
    (task,) = coordinator.active
    if not isinstance(task, TrainingTask) or not _is_quick_and_safe(coordinator, task):
        return
    assignment = coordinator.assign(task)
    if assignment.reused:
        return
    worker = Worker(coordinator.job, owns_process=False)
    threads = torch.get_num_threads()
    try:
        worker.begin(assignment)
        outcome = worker.attempt()
    finally:
        worker.end()
        torch.set_num_threads(threads)
    is_tried_again = coordinator.received(task, outcome)
    coordinator.publish()
    if not is_tried_again:
        coordinator.next_task()
