"""Runs or resumes a sweep from start to end."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from thawtune.search.export.rerun_sweep import write_chosen_sweep
from thawtune.search.progress import Progress
from thawtune.search.scheduling.coordinator import Coordinator
from thawtune.search.scheduling.cost_model import Compute, CostModel
from thawtune.search.scheduling.fit_coordinator import LAST_STEPS, FitCoordinator, FitQueue
from thawtune.search.scheduling.proposers import OptunaProposer, Proposer
from thawtune.search.scheduling.time_budget import TimeBudget
from thawtune.search.scheduling.trial_queue import TrialQueue
from thawtune.search.setup import estimates
from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.setup.preparation import PreparedSweep, prepare
from thawtune.search.setup.resume import reopen
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.image_list import ImageList
from thawtune.search.store.integrity import check_whole
from thawtune.search.store.lease import Lease
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Pace, SweepRecord, Trial, ranked, seconds_spent, why_no_result
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.store.validation_list import ValidationList
from thawtune.search.tune import ray_start
from thawtune.search.tune.exit_guard import exit_guard
from thawtune.search.tune.warming import warm_ray
from thawtune.search.views.summary_text import shell_path
from thawtune.spaces.errors import InputError, StorageError, SweepError, first_few
from thawtune.spaces.section import as_list
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.units import duration_text
from thawtune.trainables.backend.hardware import (
    Allocation,
    check_fits,
    check_precision,
    free_gpu_bytes,
    this_machine,
)
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.io.formats import VERSIONS
from thawtune.trainables.messages.job import Job
from thawtune.trainables.models import hub

_CLOSING_SECONDS = 4  # to stop Ray, print the summary and exit
_DECODED_IN_A_SECOND = 2000  # small images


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
    began: float = field(default_factory=time.monotonic)  # from when a fit's time counts
    dashboard_url: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.reuse = as_list(self.reuse, Iterable)
        self.tune_callbacks = as_list(self.tune_callbacks, Iterable)
        self._downloads = hub.download_seconds()
        self.is_embedded = ray_start.cluster_address(self.address) is None and not ray_start.is_running()

    def end(self, budget: float) -> float:
        """When a fit's last task has to be done. Downloads do not count."""
        return self.began + hub.download_seconds() - self._downloads + budget - _CLOSING_SECONDS

    def check(self, sweep: Sweep) -> None:
        if self.reuse and not sweep.cache:
            raise InputError("--reuse: with the cache off, no epoch is reused. Leave out one of the two.")
        for old in self.reuse:
            RunFolder(old).sweep()
        if self.is_embedded:
            machine = this_machine()
            allocation = Allocation.of(sweep.resources, [machine])
            check_fits(allocation, machine)
            check_precision(sweep.precision, has_gpu=bool(allocation.gpus))
            if allocation.gpus:
                from thawtune.trainables.backend.cuda_build import best_device

                best_device()  # which refuses a card that PyTorch cannot drive


def _join(launch: Launch, stack: contextlib.ExitStack, sweep: Sweep) -> None:
    """Or starts the embedded Ray, unless that is done."""
    if not launch.is_embedded:
        stack.enter_context(ray_start.connected(ray_start.cluster_address(launch.address)))
    elif not ray_start.is_running():
        launch.dashboard_url = stack.enter_context(warm_ray(sweep, launch.ray_dashboard))


def _head_start(launch: Launch, stack: contextlib.ExitStack, sweep: Sweep, catalog: Catalog) -> None:
    """Starts the embedded Ray and its first workers, if the driver has enough to do meanwhile."""
    is_slow = "timm" not in sys.modules or len(catalog.splits["train"]) > _DECODED_IN_A_SECOND
    # Reused epochs may need no Ray at all, and a fit measures latencies, for which the machine must be idle.
    if not launch.is_embedded or not is_slow or launch.reuse or sweep.search.is_fit:
        return
    _join(launch, stack, sweep)
    import torch

    # Threads that have to share their cores with the workers would spend their time waiting for each other.
    stack.callback(torch.set_num_threads, threads := torch.get_num_threads())
    compute = Compute.of(sweep, [this_machine()], is_dedicated=True)
    torch.set_num_threads(min(threads, max(compute.threads, threads - compute.workers)))


def _compute(sweep: Sweep, launch: Launch, stack: contextlib.ExitStack) -> Compute:
    """Joins the cluster, if there is one."""
    if launch.is_embedded:
        return Compute.of(sweep, [this_machine()], is_dedicated=True)
    from thawtune.search.setup.preflight import live_nodes

    _join(launch, stack, sweep)
    return Compute.of(sweep, live_nodes(), is_dedicated=False)


def run_sweep(
    sweep: Sweep, code_folder: str | None, folder: RunFolder, launch: Launch, fits: bool = False
) -> None:
    folder.check_is_new()
    launch.check(sweep)
    with exit_guard(shell_path(folder.location)), contextlib.ExitStack() as stack:
        compute = _compute(sweep, launch, stack) if fits else None
        prepared = prepare(sweep, code_folder, compute, functools.partial(_head_start, launch, stack))
        _set_up_parts(launch, prepared)
        try:
            lease = stack.enter_context(Lease(folder.files))
        except StorageError as error:
            raise InputError(f"--out: cannot write to {error}") from None
        folder.check_is_new()
        prepared.store_inputs(folder.files)
        if fits and sweep.search.time_budget is None:
            budget = duration_text(prepared.sweep.search.time_budget or 0)
            prepared.warnings.append(
                f"No time budget was given, so this fit takes {budget}. See --time-budget."
            )
        _drive(prepared, prepared.record(folder.location), folder, lease, launch, searches=True)


def resume_sweep(folder: RunFolder, changes: dict[str, Any], given: dict[str, Any], launch: Launch) -> None:
    check_whole(folder)
    has_chosen = _has_chosen(folder)
    with (
        exit_guard(shell_path(folder.location)),
        Lease(folder.files) as lease,
        contextlib.ExitStack() as stack,
    ):
        prepared, record = reopen(folder, changes, given)
        launch.check(prepared.sweep)
        _set_up_parts(launch, prepared)
        # A fit that has ended its search takes it up again only if it is given more.
        searches = not has_chosen or any(changes.get(key) is not None for key in ("time_budget", "trials"))
        if prepared.sweep.search.is_fit and searches:
            backbones = ModelInspector(prepared.sweep, prepared.catalog, prepared.factories, prepared.models)
            backbones.largest_size = prepared.listing.largest_size
            backbones.add_candidates(_compute(prepared.sweep, launch, stack))
            prepared.networks = backbones.networks
            prepared.warnings = backbones.notes + backbones.model_notes
            prepared.store_inputs(folder.files)
            record = record.model_copy(update={"models": prepared.models})
        _drive(prepared, record, folder, lease, launch, searches)


def _has_chosen(folder: RunFolder) -> bool:
    """Whether it holds a fit whose search has ended."""
    if not folder.sweep().is_fit:
        return False
    summary = folder.summary()
    refit = folder.refit()
    is_refitting = refit is not None and any(map(refit.is_of, ranked(summary.trials)[:1]))
    return summary.state == "finished" or summary.message == LAST_STEPS or is_refitting


def _set_up_parts(launch: Launch, prepared: PreparedSweep) -> None:
    from thawtune.search.tune import user_parts

    for key in ("scheduler", "searcher") if prepared.sweep.search.is_fit else ():
        if getattr(launch, key) is not None:
            raise InputError(f"{key}: a fit plans and prunes its own trials.")
    for callback in launch.tune_callbacks:
        user_parts.check_kind("tune_callbacks", callback, user_parts.tune.Callback)
    if launch.scheduler is not None:
        user_parts.set_up_scheduler(launch.scheduler, prepared.goal)
    if launch.searcher is not None:
        user_parts.set_up_searcher(launch.searcher, prepared.sweep, prepared.goal)


def _drive(
    prepared: PreparedSweep,
    record: SweepRecord,
    folder: RunFolder,
    lease: Lease,
    launch: Launch,
    searches: bool,
) -> None:
    from thawtune.search.tune import pruner, scheduler_link, tuner

    sweep = prepared.sweep
    goal = prepared.goal
    embedded = launch.is_embedded
    progress = Progress(goal, sweep.epochs, launch.quiet, launch.began if sweep.search.is_fit else None)
    for warning in prepared.warnings:
        progress.note(warning)
    parts = {key: type(part).__name__ for key in ("scheduler", "searcher") if (part := getattr(launch, key))}
    for key in record.tune_parts.keys() - parts.keys():
        progress.note(f"The sweep ran with {key}={record.tune_parts[key]}, and goes on with the default.")
    with contextlib.ExitStack() as stack:
        if not embedded:
            _join(launch, stack, sweep)
        allocation, compute, numerics = _survey(prepared, folder, embedded)
        job = prepared.job(record.id, folder.files, allocation)
        update = {"tune_parts": record.tune_parts | parts, "format": VERSIONS["record"]}
        ValidationList.of(job.catalog.splits["val"]).store(folder.files)
        ImageList.of(prepared.listing, job.catalog, sweep.data.path).store(folder.files)
        folder.commit_sweep(record.model_copy(update=update))
        images = ", ".join(f"{count:,} {split}" for split, count in record.images.items())
        progress.say(
            f"{len(record.classes)} classes; images: {images}. {record.model_names}, {allocation} a trial."
        )
        if prepared.networks and not sweep.search.is_fit and not launch.quiet:
            progress.say(f"Expect {estimates.estimate(job, prepared.grid, prepared.networks, compute)}.")
        prepared.networks = {}

        older = [RunFolder(old) for old in launch.reuse]
        recorder = Recorder(folder, lease, job, [old.files for old in older])
        if recorder.rebuilt:
            progress.note(
                f"Missing or damaged records were rebuilt from the summary: trial {first_few(recorder.rebuilt)}."
            )
        earlier = list(recorder.trials.values())
        store = EpochStore(job, numerics)
        for trials in (earlier, *(old.summary().trials for old in older)):
            store.learn(trials)
        searched = [trial for trial in earlier if trial.role == "searched"]
        if len(searched) > sweep.search.trial_limit:
            progress.note(f"The sweep has {len(searched)} trials already. --trials is the number in all.")
        scheduler = launch.scheduler or pruner.pruner_for(sweep, goal, sweep.search.pruner)
        link = scheduler_link.SchedulerLink(scheduler, record.id, searched)
        stack.callback(progress.end)
        if sweep.search.is_fit:
            costs = CostModel(job, compute, estimates.decoding_seconds(job.catalog))
            timetable = TimeBudget(job, compute, costs, launch.end(sweep.search.time_budget or 0))
            planned = FitQueue(job, goal, timetable, earlier)
            coordinator: Coordinator = FitCoordinator(planned, link, recorder, store, progress, searches)
        else:
            queue = TrialQueue(
                job, goal, _proposer(prepared, job, searched, launch, progress), prepared.grid, earlier
            )
            recorder.forks = queue.forks.wanted
            coordinator = Coordinator(queue, link, recorder, store, progress)
        recorder.publish("running")
        coordinator.reports_reuse = bool(launch.scheduler or launch.tune_callbacks)
        try:
            if coordinator.next_task() is not None:  # a sweep whose epochs are all known starts no Ray
                began = launch.began - seconds_spent(folder.pace(), earlier)
                recorder.pace = functools.partial(_pace, coordinator, began)
                folder.write_pace(recorder.pace())
                _join(launch, stack, sweep)
                if launch.dashboard_url:
                    progress.say(f"Ray dashboard: http://{launch.dashboard_url}")
                tuner.run_tasks(coordinator, link, launch.tune_callbacks, may_grow=not embedded)
        except (KeyboardInterrupt, Exception) as error:
            coordinator.error = coordinator.error or error
        try:
            coordinator.close()
        except StorageError as error:
            coordinator.error = coordinator.error or error
    if sweep.search.is_fit and not isinstance(coordinator.error, StorageError):
        write_chosen_sweep(folder)
    if coordinator.error is not None:
        raise coordinator.error
    if not ranked(recorder.trials.values()):
        why = coordinator.why_ending
        advice = why and f"\n{why.capitalize()}; `thawtune resume` goes on."
        raise SweepError(why_no_result(list(recorder.trials.values())) + advice)


def _pace(coordinator: Coordinator, began: float) -> Pace:
    seconds = time.monotonic() - began
    progress = coordinator.progress
    return Pace(
        at=time.time(), seconds=seconds, left=progress.left, trials=progress.total, phase=coordinator.phase
    )


def _proposer(
    prepared: PreparedSweep, job: Job, searched: list[Trial], launch: Launch, progress: Progress
) -> Proposer:
    if launch.searcher is not None:
        from thawtune.search.tune.searcher_link import SearcherLink

        return SearcherLink(job, searched, launch.searcher, progress)
    if prepared.sweep.search.algorithm == "optuna":
        return OptunaProposer(job, searched, prepared.goal)
    return Proposer(job, searched)


def _survey(
    prepared: PreparedSweep, folder: RunFolder, embedded: bool
) -> tuple[Allocation, Compute, list[str]]:
    """What a trial gets, what the sweep has, and the keys of the numerics that the workers will have."""
    sweep = prepared.sweep
    if embedded:
        from thawtune.trainables.backend.numerics import Numerics

        allocation = prepared.allocation(nodes := [this_machine()], free_gpu_bytes())
        keys = [Numerics.of(sweep, allocation).key]
    else:
        from thawtune.search.setup.preflight import check_nodes, live_nodes

        whole = Allocation.of(sweep.resources, nodes := live_nodes())
        found = check_nodes(sweep, prepared.catalog, folder.files, whole)
        allocation = prepared.allocation(nodes, min((free for _, free in found), default=0))
        keys = [key for key, _ in found]
    return allocation, Compute.of(sweep, nodes, embedded, allocation), keys
