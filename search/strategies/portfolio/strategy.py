"""The strategy of `run`, for a sweep without a space of its own."""

from typing import Any

from thawtune.search.engine.policy import Policy
from thawtune.search.engine.state import SweepState
from thawtune.search.evidence.verdict import Verdict
from thawtune.search.launch import Launch
from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.store.records import Refit, Summary, SweepRecord
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.cost_model import CostModel, decoding_seconds
from thawtune.search.strategies.portfolio.policy import PortfolioPolicy
from thawtune.search.strategies.portfolio.preparation import PortfolioPreparation
from thawtune.search.strategies.portfolio.preview import preview
from thawtune.search.strategies.strategy import TuneParts
from thawtune.search.strategies.sweep.estimates import Preview, timed_costs
from thawtune.search.strategies.sweep.strategy import SweepStrategy
from thawtune.search.strategies.sweep.verdict import compare_with_recipes
from thawtune.spaces.errors import InputError
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.cost import Timings


class PortfolioStrategy(SweepStrategy):
    preparation = PortfolioPreparation

    def __init__(self, launch: Launch, searches: bool = True) -> None:
        """Without `searches`, only the final tasks are run."""
        for argument in launch.tune_parts:
            raise InputError(
                f"{argument}: the portfolio search plans and promotes its own trials. Start a sweep with "
                "search.algorithm: optuna."
            )
        super().__init__(launch)
        self._searches = searches

    @classmethod
    def resuming(cls, launch: Launch, folder: RunFolder, changes: dict[str, Any]) -> "PortfolioStrategy":
        """A search that has finished is taken up again only if it is given more time or trials."""
        is_given_more = any(changes.get(key) is not None for key in ("time_budget", "trials"))
        return cls(launch, searches=is_given_more or folder.summary().state != "finished")

    @staticmethod
    def preview(prepared: PreparedSweep, job: Job, compute: Compute) -> Preview:
        return preview(timed_costs(job, prepared.networks, compute), prepared.goal.metric)

    def policy(
        self, state: SweepState, prepared: PreparedSweep, compute: Compute, parts: TuneParts
    ) -> Policy:
        timings = Timings(state.job, compute, decoding_seconds(state.job.catalog))
        return PortfolioPolicy(state, CostModel(timings), self._searches)

    @staticmethod
    def verdict(record: SweepRecord, summary: Summary, refit: Refit | None, folder: Folder) -> Verdict:
        if record.sweep["search"]["time_budget"] is None:
            return SweepStrategy.verdict(record, summary, refit, folder)
        return compare_with_recipes(summary.trials, record.goal, folder)  # it leaves out recipes on purpose
