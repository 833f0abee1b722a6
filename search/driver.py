"""Runs or resumes a sweep from start to end."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from thawtune.search.scheduling.coordinator import Coordinator
from thawtune.search.scheduling.proposers import OptunaProposer, Proposer
from thawtune.search.scheduling.trial_queue import TrialQueue
from thawtune.search.setup.preparation import Prepared, prepare
from thawtune.search.setup.reopening import reopen
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.lease import Lease
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import SweepRecord, ranked, why_no_result
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.tune import ray_start
from thawtune.search.views.progress import Progress
from thawtune.spaces.errors import InputError, StorageError, SweepError
from thawtune.spaces.section import listed
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation, check_fits, this_machine


@dataclass
class Launch:
    """How a sweep is run this time, as against what it is."""

    address: str | None = None
    reuse: Any = None  # one location or several
    ray_dashboard: bool = False
    quiet: bool = False
    scheduler: Any = None
    searcher: Any = None
    tune_callbacks: Any = None

    def __post_init__(self) -> None:
        self.reuse, self.tune_callbacks = listed(self.reuse, Iterable), listed(self.tune_callbacks, Iterable)

    @property
    def is_embedded(self) -> bool:
        return ray_start.cluster_address(self.address) is None and not ray_start.is_running()

    def check(self, sweep: Sweep) -> None:
        if self.reuse and not sweep.cache:
            raise InputError("--reuse: with the cache off, no epoch is reused. Leave out one of the two.")
        for old in self.reuse:
            RunFolder(old).sweep()
        if self.is_embedded:
            machine = this_machine()
            allocation = Allocation.of(sweep.resources, [machine])
            check_fits(allocation, machine)
            if sweep.precision == "fp16" and not allocation.gpus:
                raise InputError("precision: fp16 needs a GPU. Use auto, bf16 or fp32.")


def run_sweep(sweep: Sweep, code_folder: str | None, folder: RunFolder, launch: Launch) -> None:
    folder.check_is_new()
    launch.check(sweep)
    prepared = prepare(sweep, code_folder)
    _set_up_parts(launch, prepared)
    with contextlib.ExitStack() as stack:
        try:
            lease = stack.enter_context(Lease(folder.files))
        except StorageError as error:
            raise InputError(f"--out: cannot write to {error}") from None
        folder.check_is_new()
        prepared.store_inputs(folder.files)
        _drive(prepared, prepared.record(folder.location), folder, lease, launch)


def resume_sweep(folder: RunFolder, changes: dict[str, Any], given: dict[str, Any], launch: Launch) -> None:
    folder.sweep()
    with Lease(folder.files) as lease:
        prepared, record = reopen(folder, changes, given)
        launch.check(prepared.sweep)
        _set_up_parts(launch, prepared)
        _drive(prepared, record, folder, lease, launch)


def _set_up_parts(launch: Launch, prepared: Prepared) -> None:
    from thawtune.search.tune import user_parts

    for callback in launch.tune_callbacks:
        user_parts.check_kind("tune_callbacks", callback, user_parts.tune.Callback)
    if launch.scheduler is not None:
        user_parts.set_up_scheduler(launch.scheduler, prepared.goal)
    if launch.searcher is not None:
        user_parts.set_up_searcher(launch.searcher, prepared.sweep, prepared.goal)


def _drive(prepared: Prepared, record: SweepRecord, folder: RunFolder, lease: Lease, launch: Launch) -> None:
    from thawtune.search.tune import pruner, scheduler_link, searcher_link, tuning

    sweep, goal, embedded = prepared.sweep, prepared.goal, launch.is_embedded
    progress = Progress(goal, sweep.epochs, launch.quiet)
    for warning in prepared.warnings:
        progress.note(warning)
    parts = {key: type(part).__name__ for key in ("scheduler", "searcher") if (part := getattr(launch, key))}
    for key in record.tune_parts.keys() - parts.keys():
        progress.note(f"The sweep ran with {key}={record.tune_parts[key]}, and goes on with the default.")
    with contextlib.ExitStack() as stack:
        if not embedded:
            stack.enter_context(ray_start.connected(ray_start.cluster_address(launch.address)))
        allocation, numerics = _survey(prepared, folder, embedded)
        job = prepared.job(record.id, folder.files, allocation)
        folder.commit_sweep(record.model_copy(update={"tune_parts": record.tune_parts | parts}))
        images = ", ".join(f"{count:,} {split}" for split, count in record.images.items())
        models = " or ".join(record.models)
        progress.say(f"{len(record.classes)} classes; images: {images}. {models}, {allocation} a trial.")

        older = [RunFolder(old) for old in launch.reuse]
        recorder = Recorder(folder, lease, sweep, [old.files for old in older])
        earlier, store = list(recorder.trials.values()), EpochStore(job, numerics)
        for trials in (earlier, *(old.summary().trials for old in older)):
            store.learn(trials)
        searched = [trial for trial in earlier if trial.role == "searched"]
        if len(searched) > sweep.search.trial_limit:
            progress.note(f"The sweep has {len(searched)} trials already. --trials is the number in all.")
        if launch.searcher is not None:
            proposer: Proposer = searcher_link.SearcherLink(job, searched, launch.searcher, progress)
        elif sweep.search.algorithm == "optuna":
            proposer = OptunaProposer(job, searched, goal)
        else:
            proposer = Proposer(job, searched, prepared.grid)
        queue = TrialQueue(job, goal, proposer, prepared.grid, earlier)
        scheduler = launch.scheduler or pruner.pruner_for(sweep, goal, sweep.search.pruner)
        link = scheduler_link.SchedulerLink(scheduler, record.id, searched)
        recorder.forks = queue.forks.wanted
        recorder.publish("running")
        stack.callback(progress.end)
        coordinator = Coordinator(queue, link, recorder, store, progress)
        coordinator.reports_reuse = bool(launch.scheduler or launch.tune_callbacks)
        try:
            if coordinator.next_task() is not None:  # a sweep whose epochs are all known starts no Ray
                if embedded and (url := stack.enter_context(ray_start.connected(None, launch.ray_dashboard))):
                    progress.say(f"Ray dashboard: http://{url}")
                tuning.run_tasks(coordinator, link, launch.tune_callbacks, may_grow=not embedded)
        except (KeyboardInterrupt, Exception) as error:
            coordinator.error = coordinator.error or error
        try:
            coordinator.close()
        except StorageError as error:
            coordinator.error = coordinator.error or error
    if coordinator.error is not None:
        raise coordinator.error
    if not ranked(recorder.trials.values()):
        advice = "\nThe time budget is spent; `thawtune resume` goes on." * coordinator.out_of_time
        raise SweepError(why_no_result(list(recorder.trials.values())) + advice)


def _survey(prepared: Prepared, folder: RunFolder, embedded: bool) -> tuple[Allocation, list[str]]:
    """What a trial gets, and the keys of the numerics that the workers will have."""
    sweep = prepared.sweep
    if embedded:
        from thawtune.trainables.backend.numerics import Numerics

        allocation = Allocation.of(sweep.resources, [this_machine()])
        return allocation, [Numerics.choose(sweep.precision, allocation).key]

    from thawtune.search.setup.preflight import check_nodes, live_nodes

    allocation = Allocation.of(sweep.resources, live_nodes())
    return allocation, check_nodes(sweep, prepared.catalog, folder.files, allocation)
