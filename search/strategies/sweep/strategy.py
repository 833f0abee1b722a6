"""The strategy of `run`, for a space that the sweep states."""

import contextlib
from typing import ClassVar

from thawtune.search.engine.policy import Policy
from thawtune.search.engine.state import SweepState
from thawtune.search.evidence.verdict import Verdict
from thawtune.search.setup.preparation import Announce, Preparation, prepare
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.store.records import Refit, Summary, SweepRecord
from thawtune.search.strategies.proposer import Proposer
from thawtune.search.strategies.rungs import Rungs
from thawtune.search.strategies.strategy import Expectation, Strategy, TuneParts
from thawtune.search.strategies.sweep.estimates import Preview, estimate, expected_of_space, timed_costs
from thawtune.search.strategies.sweep.policy import SweepPolicy
from thawtune.search.strategies.sweep.verdict import compare_with_recipes
from thawtune.spaces.presets import RECIPES
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job


def _own_proposer(state: SweepState) -> Proposer:
    searched = state.records().searched
    if state.job.sweep.search.algorithm != "optuna":
        return Proposer(state.job, searched)
    from thawtune.search.strategies.sweep.optuna_proposer import OptunaProposer  # Optuna is slow to import

    return OptunaProposer(state.job, searched, state.goal)


class SweepStrategy(Strategy):
    preparation: ClassVar[type[Preparation]] = Preparation

    def prepare(
        self, sweep: Sweep, code_folder: str | None, stack: contextlib.ExitStack, announce: Announce
    ) -> PreparedSweep:
        return prepare(sweep, code_folder, announce, self.preparation)

    @staticmethod
    def preview(prepared: PreparedSweep, job: Job, compute: Compute) -> Preview:
        sweep = job.sweep
        space = sweep.full_space
        grid = prepared.grid
        plan = grid.first[0] if grid else job.plan(space.typical(sweep.epochs))
        trials = int(min(sweep.search.trial_limit, len(grid) if grid else space.size))
        rungs = Rungs(sweep.search, sweep.epochs).shares(len(plan.trainable[0]))
        costs = timed_costs(job, prepared.networks, compute)
        return Preview(plan, space, trials, rungs, estimate(costs, *expected_of_space(job, grid)))

    def training_images_needed(self, prepared: PreparedSweep, compute: Compute) -> int | None:
        if prepared.is_reopened:  # it has the images that it began with
            return None
        return max(filter(None, prepared.sweep.full_space.extremes("train_limit")), default=None)

    def expectation(self, prepared: PreparedSweep, job: Job, compute: Compute) -> Expectation | None:
        if self.launch.quiet:  # the estimate has to time the models
            return None
        expected = self.preview(prepared, job, compute).estimate
        return Expectation(f"Expect {expected}.", expected.node_cache)

    def policy(
        self, state: SweepState, prepared: PreparedSweep, compute: Compute, parts: TuneParts
    ) -> Policy:
        return SweepPolicy(state, parts.searcher or _own_proposer(state), parts.scheduler, prepared.grid)

    @staticmethod
    def verdict(record: SweepRecord, summary: Summary, refit: Refit | None, folder: Folder) -> Verdict:
        recipes = RECIPES if Sweep(**record.sweep).search.runs_recipes else ()
        return compare_with_recipes(summary.trials, record.goal, folder, recipes)
