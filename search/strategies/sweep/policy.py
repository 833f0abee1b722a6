"""The phases of `run`, and how it ends."""

import math
import time

from thawtune.search.engine.policy import SPENT, Ending, Policy, TimeLimit
from thawtune.search.engine.state import SweepState
from thawtune.search.store.checkpoint_store import KEPT_TRIALS
from thawtune.search.store.stop_requests import ASKED
from thawtune.search.strategies.phases.restore_weights import RestoreWeights
from thawtune.search.strategies.phases.resume_interrupted import ResumeInterrupted
from thawtune.search.strategies.proposer import Proposer
from thawtune.search.strategies.strategy import Scheduler
from thawtune.search.strategies.sweep.pruning import Pruning
from thawtune.search.strategies.sweep.recipes import Recipes, recipes_of
from thawtune.search.strategies.sweep.score_finalists import ScoreFinalists
from thawtune.search.strategies.sweep.search import ProposedTrials
from thawtune.spaces.grid import Grid


class SweepPolicy(Policy):
    def __init__(
        self, state: SweepState, proposer: Proposer, scheduler: Scheduler, grid: Grid | None
    ) -> None:
        self._state = state
        records = state.records()
        budget = state.job.sweep.search.time_budget
        limit = TimeLimit(math.inf if budget is None else time.monotonic() + budget)
        self._recipes = Recipes(state.job, records, recipes_of(state.job))
        self._search = ProposedTrials(state.job, records, proposer, grid)
        state.recorder.forks = self._search.forks.wanted
        phases = [
            ResumeInterrupted(records),
            self._recipes,
            self._search,
            Pruning(scheduler),
            RestoreWeights(state, limit, best_trials=KEPT_TRIALS),
            ScoreFinalists(state),
        ]
        super().__init__(phases, limit, total=len(records.trials) + self._trials_left)

    @property
    def _trials_left(self) -> int:
        return self._recipes.left + self._search.left

    def ending(self) -> Ending:
        recorder = self._state.recorder
        is_any_cut_short = any(trial.is_cut_short for trial in recorder.trials.values())
        has_trials = is_any_cut_short or self._trials_left > 0 or self._state.has_unrecorded_trials
        if recorder.stops.for_sweep and (has_trials or self.has_final_work()):
            return Ending("stopped", ASKED)
        if has_trials:
            return Ending("stopped", SPENT)
        return Ending("finished", self._search.why_exhausted)
