"""Runs or resumes a sweep from start to end."""

import contextlib
import functools
import time
from typing import TYPE_CHECKING, Any

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.phase import SweepState
from thawtune.search.export.rerun_sweep import write_chosen_sweep
from thawtune.search.launch import Launch
from thawtune.search.progress import Progress
from thawtune.search.setup.preparation import prepare
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.setup.resume import reopen
from thawtune.search.store.cleanup import keep_winners_only
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.fingerprint_list import add_fingerprints, has_fingerprints
from thawtune.search.store.image_list import ImageList
from thawtune.search.store.image_reserve import ImageReserve
from thawtune.search.store.integrity import check_whole
from thawtune.search.store.lease import Lease
from thawtune.search.store.outputs import check_is_lasting
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Pace, SweepRecord, Trial, ranked, seconds_spent, why_no_result
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.store.validation_list import ValidationList
from thawtune.search.strategies.fit.first_probe import run_first_probe
from thawtune.search.strategies.fit.refit import FIT_STEPS, ScoreFinalists
from thawtune.search.strategies.fit.sizes import search_limit
from thawtune.search.strategies.fit.strategy import LAST_STEPS, FitSource
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.sweep import estimates
from thawtune.search.strategies.sweep.proposers import OptunaProposer, Proposer
from thawtune.search.strategies.sweep.search import TrialQueue
from thawtune.search.strategies.sweep.strategy import SweepSource
from thawtune.search.tune.exit_guard import exit_guard
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.errors import InputError, StorageError, SweepError, first_few
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.units import duration_text, size_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.catalog import catalog_fingerprints
from thawtune.trainables.io.node_cache import free_bytes, has_room
from thawtune.trainables.io.storage import shell_path
from thawtune.trainables.messages.job import Job

if TYPE_CHECKING:
    from thawtune.search.tune.scheduler_link import SchedulerLink


def run_sweep(
    sweep: Sweep, code_folder: str | None, folder: RunFolder, launch: Launch, fits: bool = False
) -> None:
    check_is_lasting(folder.location, "--out")
    folder.check_is_new()
    launch.check(sweep)
    with exit_guard(shell_path(folder.location)), contextlib.ExitStack() as stack:
        stack.enter_context(folder.removed_if_left_empty())
        lease = Lease(folder.files, "looking at the machines")
        _take(lease, stack)
        compute = launch.compute(sweep, stack) if fits else None
        prepared = prepare(sweep, code_folder, compute, lease.announce)
        _set_up_parts(launch, prepared)
        folder.check_is_new()
        folder.files.restrict(prepared.listing.files())
        lease.announce("storing the starting weights")
        prepared.store_inputs(folder.files)
        prepared.store_earlier_model(folder.files, compute)
        if fits and sweep.search.time_budget is None:
            budget = duration_text(prepared.sweep.search.time_budget or 0)
            prepared.warnings.append(
                f"No time budget was given, so this fit takes {budget}. See --time-budget."
            )
        driver = Driver(prepared, prepared.record(folder.location), folder, lease, launch)
        if compute is not None:
            driver.begin_fit(compute)
        driver.run(searches=True)


def _take(lease: Lease, stack: contextlib.ExitStack) -> None:
    try:
        stack.enter_context(lease)
    except StorageError as error:
        raise InputError(f"--out: cannot write to {error}") from None


def resume_sweep(folder: RunFolder, changes: dict[str, Any], given: dict[str, Any], launch: Launch) -> None:
    check_is_lasting(folder.location, "resume")
    check_whole(folder)
    # A fit that has ended its search takes it up again only if it is given more time or trials.
    is_given_more = any(changes.get(key) is not None for key in ("time_budget", "trials"))
    searches = is_given_more or not _has_ended_fit_search(folder)
    with (
        exit_guard(shell_path(folder.location)),
        Lease(folder.files, "checking the data and the run folder") as lease,
        contextlib.ExitStack() as stack,
    ):
        prepared, record = reopen(folder, changes, given)
        folder.files.restrict(prepared.listing.files())
        launch.check(prepared.sweep)
        _set_up_parts(launch, prepared)
        if prepared.sweep.search.is_fit and searches:
            lease.announce("loading and checking the models")
            prepared.add_candidates(launch.compute(prepared.sweep, stack))
            prepared.restore_inputs(folder.files)
            prepared.store_inputs(folder.files)
            record = record.model_copy(
                update={"models": list(prepared.models.values()), "teacher": prepared.teacher}
            )
        Driver(prepared, record, folder, lease, launch).run(searches)


def _has_ended_fit_search(folder: RunFolder) -> bool:
    if not folder.sweep().is_fit:
        return False
    summary = folder.summary()
    refit = folder.refit()
    is_refitting = refit is not None and any(map(refit.is_of, ranked(summary.trials)[:1]))
    return summary.state == "finished" or summary.message == LAST_STEPS or is_refitting


def _set_up_parts(launch: Launch, prepared: PreparedSweep) -> None:
    from thawtune.search.tune.user_parts import set_up_parts

    set_up_parts(prepared.sweep, prepared.goal, launch.scheduler, launch.searcher, launch.tune_callbacks)


class Driver:
    """Puts together the coordinator of a prepared sweep, and runs it on Ray Tune."""

    def __init__(
        self, prepared: PreparedSweep, record: SweepRecord, folder: RunFolder, lease: Lease, launch: Launch
    ) -> None:
        self._prepared = prepared
        self._sweep = prepared.sweep
        self._record = record
        self._folder = folder
        self._lease = lease
        self._launch = launch
        self._is_fit = prepared.sweep.search.is_fit
        began = launch.began if self._is_fit else None
        self._progress = Progress(prepared.goal, prepared.sweep.epochs, launch.quiet, began)
        self._is_announced = False
        self._seconds_before: float | None = None  # that earlier drivers of this sweep have run

    def begin_fit(self, compute: Compute) -> None:
        """Give a new fit its first model before Ray starts, and only then examine its other candidates."""
        launch = self._launch
        prepared = self._prepared
        if launch.is_embedded and compute.device == "cpu" and not launch.tune_callbacks and not launch.reuse:
            with contextlib.ExitStack() as stack:
                coordinator, recorder, _ = self._open(stack, searches=True)
                self._keep_pace(coordinator, recorder)
                run_first_probe(coordinator)
        if prepared.has_more_candidates:
            prepared.add_candidates(compute)
            prepared.store_inputs(self._folder.files)
            warnings = list(dict.fromkeys(self._record.warnings + prepared.warnings))
            changes = {
                "models": list(prepared.models.values()),
                "teacher": prepared.teacher,
                "warnings": warnings,
            }
            self._record = self._record.model_copy(update=changes)
            if self._is_announced:
                self._progress.say(f"The candidates are {', '.join(self._record.distinct_models)}.")

    def _open(
        self, stack: contextlib.ExitStack, searches: bool
    ) -> tuple[Coordinator, Recorder, "SchedulerLink"]:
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
        link = self._scheduler_link(recorder)
        stack.callback(self._progress.end)
        state = SweepState(job, recorder, reserve)
        if self._is_fit:
            return self._fit_coordinator(state, store, hardware.compute, searches), recorder, link
        return self._sweep_coordinator(state, store, link), recorder, link

    def run(self, searches: bool) -> None:
        """Run the sweep. Without `searches`, a fit runs only its final steps."""
        has_work = searches or self._folder.summary().state != "finished"
        # A kill may have cut the clean-up short. Releases before 0.6 had none, and their files stay.
        cleans_up = has_work or self._record.rules >= DataVersion.V3
        with contextlib.ExitStack() as stack:
            coordinator, recorder, link = self._open(stack, searches)
            self._run_tasks(coordinator, recorder, link, stack)

        if self._is_fit and not isinstance(coordinator.error, StorageError):
            write_chosen_sweep(self._folder)
            summary = self._folder.summary()
            if cleans_up and (summary.state == "finished" or summary.message == LAST_STEPS):
                keep_winners_only(self._folder, recorder)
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
        if self._is_fit:
            reserve.provide(search_limit(sweep, prepared.catalog, compute))
        elif not prepared.is_reopened:
            reserve.provide(max(limit or 0 for limit in sweep.full_space.extremes("train_limit")))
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
        models = "" if prepared.has_more_candidates else f"{record.model_names}, "
        self._progress.say(f"{record.problem.summary}; images: {images}. {models}{job.allocation} a trial.")
        self._is_announced = True
        if prepared.networks and (self._is_fit or not self._launch.quiet):
            self._announce_estimate(job, compute)

    def _announce_estimate(self, job: Job, compute: Compute) -> None:
        prepared = self._prepared
        if self._is_fit:
            cache_bytes = estimates.fit_cache_bytes(job, compute)
            more = f"up to {size_text(job.sweep.budgets.frozen_output)} more if a model is tuned"
            self._progress.say(f"Expect up to {size_text(cache_bytes)} in the cache, and {more}.")
        else:
            estimate = estimates.estimate(job, prepared.grid, prepared.networks, compute)
            cache_bytes = estimate.node_cache
            self._progress.say(f"Expect {estimate}.")
        if self._launch.is_embedded and not has_room(cache_bytes):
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
        searched = len(_searched_trials(recorder))
        if searched > self._sweep.search.trial_limit:
            self._progress.note(f"The sweep has {searched} trials already. --trials is the total number.")
        store = EpochStore(job, numerics)
        store.learn(recorder.trials.values())
        for folder in reused:
            store.learn(folder.summary().trials)
        return recorder, store

    def _scheduler_link(self, recorder: Recorder) -> "SchedulerLink":
        from thawtune.search.tune.pruner import pruner_for
        from thawtune.search.tune.scheduler_link import SchedulerLink

        sweep = self._sweep
        scheduler = self._launch.scheduler or pruner_for(sweep, self._prepared.goal, sweep.search.pruner)
        return SchedulerLink(scheduler, self._record.id, _searched_trials(recorder))

    def _sweep_coordinator(self, state: SweepState, store: EpochStore, link: "SchedulerLink") -> Coordinator:
        prepared = self._prepared
        proposer = self._proposer(state.job, _searched_trials(state.recorder))
        queue = TrialQueue(state.job, prepared.goal, proposer, prepared.grid, state.trials())
        state.recorder.forks = queue.forks.wanted
        return Coordinator(SweepSource(state, queue, link), [ScoreFinalists(state)], store, self._progress)

    def _proposer(self, job: Job, searched: list[Trial]) -> Proposer:
        if self._launch.searcher is not None:
            from thawtune.search.tune.searcher_link import SearcherLink

            return SearcherLink(job, searched, self._launch.searcher, self._progress)
        if self._sweep.search.algorithm == "optuna":
            return OptunaProposer(job, searched, self._prepared.goal)
        return Proposer(job, searched)

    def _fit_coordinator(
        self, state: SweepState, store: EpochStore, compute: Compute, searches: bool
    ) -> Coordinator:
        job = state.job
        deadline = self._launch.deadline(self._sweep.search.time_budget or 0)
        time_budget = TimeBudget(job, compute, deadline, estimates.decoding_seconds(job.catalog))
        source = FitSource(state, self._prepared.goal, time_budget, self._progress, searches)
        steps = [step(state, time_budget, self._progress, is_timed=searches) for step in FIT_STEPS]
        return Coordinator(source, steps, store, self._progress)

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


def _searched_trials(recorder: Recorder) -> list[Trial]:
    return [trial for trial in recorder.trials.values() if trial.role == "searched"]


def _pace(coordinator: Coordinator, began: float) -> Pace:
    seconds = time.monotonic() - began
    progress = coordinator.progress
    return Pace(
        at=time.time(), seconds=seconds, left=progress.left, trials=progress.total, phase=coordinator.phase
    )
