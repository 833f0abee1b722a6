"""The strategy of `fit`."""

import contextlib
from collections.abc import Callable
from typing import Any

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.policy import Policy
from thawtune.search.engine.state import SweepState
from thawtune.search.evidence.verdict import Verdict
from thawtune.search.launch import Launch
from thawtune.search.setup.preparation import Announce
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.store.cleanup import keep_winners_only
from thawtune.search.store.ranking import ranked
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import ENDED_EARLY, Refit, Summary, SweepRecord
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.cost_model import decoding_seconds
from thawtune.search.strategies.fit.first_probe import run_first_probe
from thawtune.search.strategies.fit.policy import LAST_STEPS, FitPolicy
from thawtune.search.strategies.fit.preparation import add_candidates, prepare_fit
from thawtune.search.strategies.fit.sizes import probe_cache_bytes, search_limit, tuning_cache_bytes
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.fit.verdict import compare_steps
from thawtune.search.strategies.strategy import Expectation, Strategy, TuneParts
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.units import size_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job


def _has_ended_search(summary: Summary) -> bool:
    return summary.state == "finished" or summary.message == LAST_STEPS


def _is_refitting(folder: RunFolder, summary: Summary) -> bool:
    refit = folder.refit()
    return refit is not None and any(map(refit.is_of, ranked(summary.trials)[:1]))


class FitStrategy(Strategy):
    saves_winning_sweep = True

    def __init__(self, launch: Launch, searches: bool = True, cleans_up: bool = True) -> None:
        """Without `searches`, only the final tasks are run."""
        for argument in launch.tune_parts:
            raise InputError(f"{argument}: a fit plans and prunes its own trials.")
        super().__init__(launch)
        self._searches = searches
        self._cleans_up = cleans_up
        self._compute: Compute | None = None

    @classmethod
    def resuming(cls, launch: Launch, folder: RunFolder, changes: dict[str, Any]) -> "FitStrategy":
        """A fit that has ended its search takes it up again only if it is given more time or trials."""
        summary = folder.summary()
        is_given_more = any(changes.get(key) is not None for key in ("time_budget", "trials"))
        searches = is_given_more or not (_has_ended_search(summary) or _is_refitting(folder, summary))
        has_work = searches or summary.state != "finished"
        # A kill may have cut the clean-up short. Releases before 0.6 had none, and their files stay.
        return cls(launch, searches, cleans_up=has_work or folder.sweep().rules >= DataVersion.V3)

    @property
    def began(self) -> float:
        return self.launch.began

    def _compute_for(self, sweep: Sweep, stack: contextlib.ExitStack) -> Compute:
        if self._compute is None:
            self._compute = self.launch.compute(sweep, stack)
        return self._compute

    def prepare(
        self, sweep: Sweep, code_folder: str | None, stack: contextlib.ExitStack, announce: Announce
    ) -> PreparedSweep:
        return prepare_fit(sweep, code_folder, self._compute_for(sweep, stack), announce)

    def run_before_ray(self, opened: Callable[[], contextlib.AbstractContextManager[Coordinator]]) -> None:
        """Run the first probe in the driver, so that there is a model before Ray has started."""
        launch = self.launch
        is_on_cpu = self._compute is not None and self._compute.device == "cpu"
        if launch.is_embedded and is_on_cpu and not launch.tune_callbacks and not launch.reuse:
            with opened() as coordinator:
                run_first_probe(coordinator)

    def add_models(
        self, prepared: PreparedSweep, folder: RunFolder, stack: contextlib.ExitStack, announce: Announce
    ) -> None:
        if prepared.is_reopened and self._searches:  # more time may allow more models
            announce("loading and checking the models")
            add_candidates(prepared, self._compute_for(prepared.sweep, stack))
            prepared.restore_inputs(folder.files)
            prepared.store_inputs(folder.files)
        elif prepared.has_more_models:
            add_candidates(prepared, self._compute_for(prepared.sweep, stack))
            prepared.store_inputs(folder.files)

    def training_images_needed(self, prepared: PreparedSweep, compute: Compute) -> int | None:
        return search_limit(prepared.sweep, prepared.catalog, compute)

    def expectation(self, prepared: PreparedSweep, job: Job, compute: Compute) -> Expectation:
        cache_bytes = probe_cache_bytes(job, compute)
        more = f"up to {size_text(tuning_cache_bytes(job, compute))} more for each model that is tuned"
        return Expectation(f"Expect up to {size_text(cache_bytes)} in the cache, and {more}.", cache_bytes)

    def policy(
        self, state: SweepState, prepared: PreparedSweep, compute: Compute, parts: TuneParts
    ) -> Policy:
        job = state.job
        deadline = self.launch.deadline(job.sweep.search.time_budget or 0)
        time_budget = TimeBudget(job, compute, deadline, decoding_seconds(job.catalog))
        return FitPolicy(state, time_budget, self._searches)

    def clean_up(self, folder: RunFolder, recorder: Recorder) -> None:
        if self._cleans_up and _has_ended_search(folder.summary()):
            keep_winners_only(folder, recorder)

    @staticmethod
    def verdict(record: SweepRecord, summary: Summary, refit: Refit | None, folder: Folder) -> Verdict:
        has_all_steps = "probe" in record.sweep["space"] or summary.message == ENDED_EARLY
        test = next((scored.test for scored in (refit, *ranked(summary.trials)[:1]) if scored), {})
        return compare_steps(
            summary.trials, record.goal, folder, summary.state == "running", has_all_steps, test
        )
