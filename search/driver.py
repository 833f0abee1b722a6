"""Runs or resumes a sweep from start to end."""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.state import SweepState
from thawtune.search.export.rerun_sweep import write_chosen_sweep
from thawtune.search.launch import Launch
from thawtune.search.progress import Progress
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.setup.resume import reopen
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.fingerprint_list import add_fingerprints, has_fingerprints
from thawtune.search.store.image_list import ImageList
from thawtune.search.store.image_reserve import ImageReserve
from thawtune.search.store.integrity import check_whole
from thawtune.search.store.lease import Lease
from thawtune.search.store.outputs import check_is_lasting
from thawtune.search.store.ranking import ranked
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Pace, SweepRecord, Trial, seconds_spent, why_no_result
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.store.validation_list import ValidationList
from thawtune.search.strategies.proposer import Proposer
from thawtune.search.strategies.registry import strategy_of, strategy_of_run
from thawtune.search.strategies.strategy import Expectation, Strategy, TuneParts
from thawtune.search.tune.exit_guard import exit_guard
from thawtune.spaces.errors import InputError, StorageError, SweepError, first_few
from thawtune.spaces.portfolio_space import with_default_search
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.units import size_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.catalog import catalog_fingerprints
from thawtune.trainables.io.node_cache import free_bytes, has_room
from thawtune.trainables.io.storage import shell_path
from thawtune.trainables.messages.job import Job

if TYPE_CHECKING:
    from thawtune.search.tune.scheduler_link import SchedulerLink


def run_sweep(sweep: Sweep, code_folder: str | None, folder: RunFolder, strategy: Strategy) -> None:
    check_is_lasting(folder.location, "--out")
    folder.check_is_new()
    strategy.launch.check(sweep)
    with exit_guard(shell_path(folder.location)), contextlib.ExitStack() as stack:
        stack.enter_context(folder.removed_if_left_empty())
        lease = Lease(folder.files, "looking at the machines")
        _take(lease, stack)
        prepared = strategy.prepare(sweep, code_folder, stack, lease.announce)
        _set_up_parts(strategy.launch, prepared)
        folder.check_is_new()
        folder.files.restrict(prepared.listing.files())
        lease.announce("storing the starting weights")
        prepared.store_inputs(folder.files)
        prepared.store_earlier_model(folder.files)
        driver = Driver(prepared, prepared.record(folder.location), folder, lease, strategy)
        strategy.run_before_ray(driver.without_ray)
        driver.add_models(stack)
        driver.run()


def run_search(sweep: Sweep, code_folder: str | None, folder: RunFolder, launch: Launch) -> None:
    """Run a sweep as `run` does. The user's scheduler or searcher takes the place of the default search."""
    if not launch.tune_parts:
        sweep = with_default_search(sweep)
    run_sweep(sweep, code_folder, folder, strategy_of_run(sweep.search.algorithm)(launch))


def _take(lease: Lease, stack: contextlib.ExitStack) -> None:
    try:
        stack.enter_context(lease)
    except StorageError as error:
        raise InputError(f"--out: cannot write to {error}") from None


def resume_sweep(folder: RunFolder, changes: dict[str, Any], given: dict[str, Any], launch: Launch) -> None:
    check_is_lasting(folder.location, "resume")
    check_whole(folder)
    strategy = strategy_of(folder.sweep()).resuming(launch, folder, changes)
    with (
        exit_guard(shell_path(folder.location)),
        Lease(folder.files, "checking the data and the run folder") as lease,
        contextlib.ExitStack() as stack,
    ):
        prepared, record = reopen(folder, changes, given)
        folder.files.restrict(prepared.listing.files())
        launch.check(prepared.sweep)
        _set_up_parts(launch, prepared)
        driver = Driver(prepared, record, folder, lease, strategy)
        driver.add_models(stack)
        driver.run()


def _set_up_parts(launch: Launch, prepared: PreparedSweep) -> None:
    from thawtune.search.tune.user_parts import set_up_parts

    set_up_parts(prepared.sweep, prepared.goal, launch.scheduler, launch.searcher, launch.tune_callbacks)


class Driver:
    """Puts together the coordinator of a prepared sweep, and runs it on Ray Tune."""

    def __init__(
        self,
        prepared: PreparedSweep,
        record: SweepRecord,
        folder: RunFolder,
        lease: Lease,
        strategy: Strategy,
    ) -> None:
        self._prepared = prepared
        self._sweep = prepared.sweep
        self._record = record
        self._folder = folder
        self._lease = lease
        self._strategy = strategy
        self._launch = strategy.launch
        self._progress = Progress(prepared.goal, prepared.sweep.epochs, self._launch.quiet, strategy.began)
        self._is_announced = False
        self._seconds_before: float | None = None  # that earlier drivers of this sweep have run

    @contextlib.contextmanager
    def without_ray(self) -> Iterator[Coordinator]:
        """Open the sweep for a strategy that runs a task in this process."""
        with contextlib.ExitStack() as stack:
            coordinator, recorder, _ = self._open(stack)
            self._keep_pace(coordinator, recorder)
            yield coordinator

    def add_models(self, stack: contextlib.ExitStack) -> None:
        prepared = self._prepared
        is_awaited = self._is_announced and prepared.has_more_models
        self._strategy.add_models(prepared, self._folder, stack, self._lease.announce)
        changes: dict[str, Any] = {"models": list(prepared.models.values()), "teacher": prepared.teacher}
        if not prepared.is_reopened:
            changes["warnings"] = list(dict.fromkeys(self._record.warnings + prepared.warnings))
        self._record = self._record.model_copy(update=changes)
        if is_awaited:
            self._progress.say(f"The candidates are {', '.join(self._record.distinct_models)}.")

    def _open(self, stack: contextlib.ExitStack) -> tuple[Coordinator, Recorder, "SchedulerLink"]:
        """Store the sweep, read its records, and make its coordinator."""
        self._show_warnings()
        if self._seconds_before is None:
            self._lease.announce("planning the trials")
        hardware = self._launch.hardware(self._prepared, self._folder, stack)
        self._store_fingerprints()  # before any image is added
        reserve = self._reserve(hardware.compute)
        job = self._prepared.job(self._record.id, self._folder.files, hardware.allocation)
        self._store_sweep(job)
        if not self._is_announced:
            self._announce(job, hardware.compute)
        self._prepared.networks = {}  # they take much memory, and the driver is done with them
        recorder, store = self._open_records(job, hardware.numerics)
        stack.callback(recorder.wait_for_writes)  # before the lease is given up
        state = SweepState(job, self._prepared.goal, recorder, reserve, self._progress)
        searched = state.records().searched
        if sum(trial.branch is None for trial in searched) > self._sweep.search.trial_limit:
            self._progress.note(
                f"The sweep has {len(searched)} trials already. --trials is the total number."
            )
        link = self._scheduler_link(searched)
        stack.callback(self._progress.end)
        parts = TuneParts(link, self._searcher_link(job, searched))
        policy = self._strategy.policy(state, self._prepared, hardware.compute, parts)
        return Coordinator(state, policy, store), recorder, link

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            coordinator, recorder, link = self._open(stack)
            self._run_tasks(coordinator, recorder, link, stack)

        if not isinstance(coordinator.error, StorageError):
            if self._strategy.saves_winning_sweep:
                write_chosen_sweep(self._folder)
            self._strategy.clean_up(self._folder, recorder)
        if coordinator.error is not None:
            raise coordinator.error
        trials = list(recorder.trials.values())
        if not ranked(trials):
            message = why_no_result(trials)
            if coordinator.why_ending:
                message += f"\n{coordinator.why_ending.capitalize()}; `thawtune resume` goes on."
            raise SweepError(message)

    def _reserve(self, compute: Compute) -> ImageReserve:
        """Return the images beyond the sample, after adding those that the trials will need."""
        prepared = self._prepared
        sweep = self._sweep
        reserve = ImageReserve(
            prepared.catalog, prepared.listing, sweep.data, self._folder.files, self._progress.note
        )
        reserve.provide(self._strategy.training_images_needed(prepared, compute))
        prepared.catalog = reserve.catalog
        return reserve

    def _show_warnings(self) -> None:
        for warning in self._prepared.warnings:
            self._progress.note(warning)
        for key, name in self._record.tune_parts.items():
            if key not in self._launch.tune_parts:
                self._progress.note(f"The sweep ran with {key}={name}, and goes on with the default.")

    def _store_fingerprints(self) -> None:
        files = self._folder.files
        prepared = self._prepared
        if not has_fingerprints(files):
            add_fingerprints(
                files, catalog_fingerprints(prepared.catalog, prepared.listing, self._sweep.data)
            )

    def _store_sweep(self, job: Job) -> None:
        files = self._folder.files
        ValidationList.of(job.catalog.splits["val"]).store(files)
        ImageList.of(self._prepared.listing, job.catalog, self._sweep.data.path).store(files)
        tune_parts = self._record.tune_parts | self._launch.tune_parts
        self._folder.commit_sweep(self._record.model_copy(update={"tune_parts": tune_parts}))

    def _announce(self, job: Job, compute: Compute) -> None:
        record = self._record
        prepared = self._prepared
        images = ", ".join(f"{count:,} {split}" for split, count in record.images.items())
        models = "" if prepared.has_more_models else f"{record.model_names}, "
        self._progress.say(f"{record.problem.summary}; images: {images}. {models}{job.allocation} a trial.")
        self._is_announced = True
        if prepared.networks and (expected := self._strategy.expectation(prepared, job, compute)):
            self._announce_expectation(expected)

    def _announce_expectation(self, expected: Expectation) -> None:
        self._progress.say(expected.text)
        if self._launch.is_embedded and not has_room(expected.cache_bytes):
            self._progress.note(
                f"The cache's disk has {size_text(free_bytes())} free, and the cache takes half of that at "
                "most. What does not fit is computed again each time. THAWTUNE_CACHE chooses another disk."
            )

    def _open_records(self, job: Job, numerics: list[str]) -> tuple[Recorder, EpochStore]:
        reused = [RunFolder(location) for location in self._launch.reuse]
        recorder = Recorder(self._folder, self._lease, job, [folder.files for folder in reused])
        if recorder.rebuilt:
            self._progress.note(
                "Missing or damaged records were rebuilt from the summary: "
                f"trial {first_few(recorder.rebuilt)}."
            )
        store = EpochStore(job, numerics)
        store.learn(recorder.trials.values())
        for folder in reused:
            store.learn(folder.summary().trials)
        return recorder, store

    def _scheduler_link(self, searched: list[Trial]) -> "SchedulerLink":
        from thawtune.search.tune.pruner import pruner_for
        from thawtune.search.tune.scheduler_link import SchedulerLink

        sweep = self._sweep
        scheduler = self._launch.scheduler or pruner_for(sweep, self._prepared.goal, sweep.search.pruner)
        return SchedulerLink(scheduler, self._record.id, searched)

    def _searcher_link(self, job: Job, searched: list[Trial]) -> Proposer | None:
        if self._launch.searcher is None:
            return None
        from thawtune.search.tune.searcher_link import SearcherLink

        return SearcherLink(job, searched, self._launch.searcher, self._progress)

    def _keep_pace(self, coordinator: Coordinator, recorder: Recorder) -> None:
        if self._seconds_before is None:
            self._seconds_before = seconds_spent(self._folder.pace(), recorder.trials.values())
        recorder.pace = functools.partial(_pace, coordinator, self._launch.began - self._seconds_before)
        self._folder.write_pace(recorder.pace())
        self._lease.announce("")

    def _run_tasks(
        self, coordinator: Coordinator, recorder: Recorder, link: "SchedulerLink", stack: contextlib.ExitStack
    ) -> None:
        """Run the sweep and close it. Whatever goes wrong is left in `coordinator.error`."""
        from thawtune.search.tune import tuner

        launch = self._launch
        recorder.publish("running")
        coordinator.reports_reuse = bool(launch.scheduler or launch.tune_callbacks)
        try:
            if coordinator.next_task() is not None:  # a sweep whose epochs are all known starts no Ray
                self._keep_pace(coordinator, recorder)
                launch.connect(stack)
                if launch.dashboard_url:
                    self._progress.say(f"Ray dashboard: http://{launch.dashboard_url}")
                tuner.run_tasks(coordinator, link, launch.tune_callbacks, may_grow=not launch.is_embedded)
        except (KeyboardInterrupt, Exception) as error:
            coordinator.error = coordinator.error or error
        try:
            coordinator.close()
        except StorageError as error:
            coordinator.error = coordinator.error or error


def _pace(coordinator: Coordinator, began: float) -> Pace:
    seconds = time.monotonic() - began
    progress = coordinator.progress
    return Pace(
        at=time.time(), seconds=seconds, left=progress.left, trials=progress.total, phase=coordinator.activity
    )
