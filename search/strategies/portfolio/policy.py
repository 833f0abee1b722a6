"""The phases of a portfolio search, and how it ends."""

import functools
import math
import time
from collections.abc import Sequence

from thawtune.search.engine.phase import Phase, Start, TrialRecords
from thawtune.search.engine.policy import SPENT, Ending, Policy, TimeLimit
from thawtune.search.engine.state import SweepState
from thawtune.search.store.checkpoint_store import KEPT_TRIALS
from thawtune.search.store.records import Trial
from thawtune.search.store.stop_requests import ASKED
from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.phases.restore_weights import RestoreWeights
from thawtune.search.strategies.phases.resume_interrupted import ResumeInterrupted
from thawtune.search.strategies.portfolio.choose_winner import ChooseWinner
from thawtune.search.strategies.portfolio.standard_recipes import standard_recipes
from thawtune.search.strategies.sweep.recipes import Recipes
from thawtune.search.strategies.sweep.score_finalists import ScoreFinalists
from thawtune.search.strategies.symmetries import SymmetryCheck, harmless_flips, is_check_awaited
from thawtune.search.strategies.tuning.new_trunks import first_recipe
from thawtune.search.strategies.tuning.phases import tuning_phases
from thawtune.search.strategies.tuning.rounds import WINNER_SHARE, Rounds, RoundsOf, Terms
from thawtune.search.strategies.tuning.trunks import Sizing, TrunkConfigs, first_sizes, loss_settings
from thawtune.spaces.augmentation import Flips
from thawtune.spaces.sweep import Sweep


def winner_seconds(sweep: Sweep) -> float:
    return WINNER_SHARE * (sweep.search.time_budget or math.inf)


def trunk_configs(
    costs: CostModel, metric: str, flips: Flips = "none", trials: Sequence[Trial] = ()
) -> TrunkConfigs:
    job = costs.timings.job
    sizing = Sizing(winner_seconds(job.sweep), chosen=first_sizes(trials))
    return TrunkConfigs(costs, sizing, flips, loss_settings(job, metric))


class FirstRecipe(Phase):
    """Starts the portfolio's best recipe for the first model, if the sweep runs recipes."""

    def __init__(self, rounds_of: RoundsOf) -> None:
        self._rounds_of = rounds_of

    def next(self, records: TrialRecords) -> Start | None:
        rounds = self._rounds_of(records)
        has_begun = any(trial.is_trunk for trial in records.trials)
        if has_begun or not rounds.terms.models or not rounds.job.sweep.search.runs_recipes:
            return None
        return first_recipe(rounds, rounds.terms.models[0], is_needed=True)


class PortfolioPolicy(Policy):
    def __init__(self, state: SweepState, costs: CostModel, searches: bool) -> None:
        """Without `searches`, an earlier driver has ended the search, and only the final tasks are run."""
        self._state = state
        self._costs = costs
        self._searches = searches
        search = state.job.sweep.search
        records = state.records()
        limit = TimeLimit(time.monotonic() + (search.time_budget or math.inf))
        rounds_of = functools.lru_cache(maxsize=1)(self._rounds)
        metric = state.goal.metric
        recipes = standard_recipes(costs, trunk_configs(costs, metric), metric) if searches else {}
        phases = [
            ChooseWinner(state),
            ResumeInterrupted(records),
            Recipes(state.job, records, recipes),
            FirstRecipe(rounds_of),
            *tuning_phases(state, rounds_of),
            SymmetryCheck(state),
            RestoreWeights(state, limit, best_trials=KEPT_TRIALS),
            ScoreFinalists(state),
        ]
        total = len(recipes) + search.runs_recipes + search.trial_limit
        super().__init__(phases, limit, total if search.time_budget is None else None)

    def _rounds(self, records: TrialRecords) -> Rounds:
        job = self._state.job
        self._costs.learn(records.trials)
        flips = harmless_flips(records.trials, len(job.catalog.splits["val"])) or "none"
        is_open = self._searches and not is_check_awaited(job, records.trials)
        terms = Terms(
            costs=self._costs,
            configs=trunk_configs(self._costs, self._state.goal.metric, flips, records.trials),
            models=job.sweep.model_names if is_open else [],
            trials=records.trials,
            winner_seconds=winner_seconds(job.sweep),
            seconds_left=self.limit.deadline - time.monotonic(),
        )
        return Rounds(terms, records)

    def ending(self) -> Ending:
        state = self._state
        if state.recorder.stops.for_sweep and (state.activity == "searching" or self.has_final_work()):
            return Ending("stopped", ASKED)
        trials = state.records().trials
        has_searched = any(trial.is_trunk for trial in trials)
        is_cut_short = any(trial.is_cut_short for trial in trials) or state.has_unrecorded_trials
        if is_cut_short or (self.limit.is_spent() and not has_searched):
            return Ending("stopped", SPENT)
        return Ending("finished", "")
