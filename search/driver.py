"""Runs or resumes a sweep from start to end."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thawtune.search.scheduling.coordinator import Coordinator
from thawtune.search.setup.preparation import Prepared, prepare
from thawtune.search.setup.reopening import reopen
from thawtune.search.store.checkpoint_store import CheckpointStore
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.lease import Lease
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import SweepRecord, ranked, why_no_result
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.tune import ray_start
from thawtune.search.views.progress import Progress
from thawtune.spaces.errors import InputError, StorageError, SweepError
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation, check_fits, this_machine

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Launch:
    """How a sweep is run this time, as against what it is."""

    address: str | None = None
    reuse: Sequence[Location] = ()
    ray_dashboard: bool = False
    quiet: bool = False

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
    with contextlib.ExitStack() as stack:
        try:
            lease = stack.enter_context(Lease(folder.files))
        except StorageError as error:
            raise InputError(f"--out: cannot write to {error}") from None
        folder.check_is_new()
        prepared.store_inputs(folder.files)
        _drive(prepared, prepared.record(folder.location), folder, lease, launch)


def resume_sweep(
    folder: RunFolder, changes: dict[str, Any], factories: dict[str, Any], launch: Launch
) -> None:
    folder.sweep()
    with Lease(folder.files) as lease:
        prepared, record = reopen(folder, changes, factories)
        launch.check(prepared.sweep)
        _drive(prepared, record, folder, lease, launch)


def _drive(prepared: Prepared, record: SweepRecord, folder: RunFolder, lease: Lease, launch: Launch) -> None:
    sweep, embedded = prepared.sweep, launch.is_embedded
    progress = Progress(prepared.goal, sweep.epochs, launch.quiet)
    for warning in prepared.warnings:
        progress.note(warning)
    with contextlib.ExitStack() as stack:
        if not embedded:
            stack.enter_context(ray_start.connected(ray_start.cluster_address(launch.address)))
        allocation, numerics = _survey(prepared, folder, embedded)
        job = prepared.job(record.id, folder.files, allocation)
        folder.commit_sweep(record)
        images = ", ".join(f"{count:,} {split}" for split, count in record.images.items())
        models = " or ".join(record.models)
        progress.say(f"{len(record.classes)} classes; images: {images}. {models}, {allocation} a trial.")

        older = [RunFolder(old) for old in launch.reuse]
        checkpoints = CheckpointStore(
            folder.files, sweep.budgets.checkpoints, sweep.epochs, [old.files for old in older]
        )
        recorder, store = Recorder(folder, lease, checkpoints), EpochStore(job, numerics)
        checkpoints.drop_strays(list(recorder.trials.values()))
        for trials in (recorder.trials.values(), *(old.summary().trials for old in older)):
            store.learn(trials)
        recorder.publish("running")
        stack.callback(progress.end)
        coordinator = Coordinator(job, prepared.goal, prepared.grid, recorder, store, progress)
        try:
            if coordinator.next_task() is not None:  # a sweep whose epochs are all known starts no Ray
                if embedded and (url := stack.enter_context(ray_start.connected(None, launch.ray_dashboard))):
                    progress.say(f"Ray dashboard: http://{url}")

                from thawtune.search.tune.tuning import run_tasks

                run_tasks(coordinator, job, progress, may_grow=not embedded)
        except (KeyboardInterrupt, Exception) as error:
            coordinator.error = coordinator.error or error
        try:
            coordinator.close()
        except StorageError as error:
            coordinator.error = coordinator.error or error
    if coordinator.error is not None:
        raise coordinator.error
    if not ranked(recorder.trials.values()):
        why = why_no_result(list(recorder.trials.values()))
        raise SweepError(
            why + "\nThe time budget is spent; `thawtune resume` goes on." * coordinator.out_of_time
        )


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
