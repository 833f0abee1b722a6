"""The phases of `fit`, its time limit, and how it ends."""

import functools
import math

from thawtune.search.engine.phase import Action, Phase, TrialRecords
from thawtune.search.engine.policy import Ending, Policy, TimeLimit
from thawtune.search.engine.state import SweepState
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import ENDED_EARLY, Trial
from thawtune.search.store.stop_requests import ASKED
from thawtune.search.strategies.fit.phases.choose_winner import ChooseWinner
from thawtune.search.strategies.fit.phases.distillation import Distillation
from thawtune.search.strategies.fit.phases.earlier_model import ContinueEarlierModel
from thawtune.search.strategies.fit.phases.leading_models import LeadingModels
from thawtune.search.strategies.fit.phases.probes import FirstProbes, FirstResult, LabelCheck, ResizeModes
from thawtune.search.strategies.fit.phases.pruning import StopHopeless
from thawtune.search.strategies.fit.phases.recipes import FirstRecipe
from thawtune.search.strategies.fit.phases.refit import RefitWinner
from thawtune.search.strategies.fit.phases.score_winner import ScoreWinner
from thawtune.search.strategies.fit.standings import Standings
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.fit.tuning_terms import rounds_of_fit, tuning_gains_nothing
from thawtune.search.strategies.phases.restore_weights import RestoreWeights
from thawtune.search.strategies.phases.resume_interrupted import ResumeInterrupted
from thawtune.search.strategies.symmetries import SymmetryCheck
from thawtune.search.strategies.tuning.phases import tuning_phases
from thawtune.spaces.plan import Plan

LAST_STEPS = "the refit or the test score is still to come"


class FitLimit(TimeLimit):
    """Ends the search when the time left is what the leader's refit and test score need."""

    def __init__(self, state: SweepState, time_budget: TimeBudget, searches: bool) -> None:
        super().__init__(time_budget.end)
        self._state = state
        self._time = time_budget
        self._searches = searches
        self._has_leader = False
        self._reserve = 0.0  # the seconds that the leader's final tasks need

    def update(self, records: TrialRecords) -> None:
        self._time.costs.learn(records.trials)
        leaders = ranked(records.trials)[:1]
        self._has_leader = bool(leaders)
        self._reserve = self._time.reserve_for(leaders)

    def is_spent(self) -> bool:
        return self._has_leader and self._time.left <= self._reserve

    def allows_trials(self) -> bool:
        if not self._has_leader:  # however short the time, there has to be a result
            return True
        return self._searches and not self.is_spent()

    def allows_epoch(self, trial: Trial, plan: Plan) -> bool:
        available = self._time.left - self._reserve
        if self._reserve < 2 * self._time.grace:  # longer final tasks may need the grace themselves
            available += self._time.grace / 2
        return self._time.costs.of(plan).epoch(plan.stages[trial.epochs]) <= available

    def is_overdue(self) -> bool:
        if self._state.activity == "searching":
            return self._has_leader and self._time.left <= self._reserve - self._time.grace
        if not self._searches:  # a plain resume asks for the final tasks, however long they take
            return False
        is_refitting = any(task.purpose == "refit" for task in self._state.active)
        return self._time.is_overrun(self._state.recorder.refit if is_refitting else None)

    def seconds_allowed(self, plan: Plan) -> float:
        return 2 * self._time.costs.of(plan).total() if self._searches else math.inf


class FitPolicy(Policy):
    def __init__(self, state: SweepState, time_budget: TimeBudget, searches: bool) -> None:
        """Without `searches`, an earlier driver has ended the search, and only the final tasks are run."""
        self._state = state
        self._time = time_budget
        self._searches = searches
        # The phases are asked in turn with the same records, and share what is computed from those.
        standings = functools.lru_cache(maxsize=1)(functools.partial(Standings, state.goal, time_budget))
        self._standings_of = standings
        rounds = functools.lru_cache(maxsize=1)(lambda records: rounds_of_fit(standings(records)))
        limit = FitLimit(state, time_budget, searches)
        phases = [
            ResumeInterrupted(state.records()),
            ContinueEarlierModel(standings),
            FirstResult(standings),
            ResizeModes(standings),
            FirstProbes(standings),
            Distillation(standings),
            FirstRecipe(standings, rounds),
            LeadingModels(standings, rounds),
            SymmetryCheck(state),
            LabelCheck(),
            StopHopeless(standings),
            ChooseWinner(state, time_budget) if searches else Phase(),
            *tuning_phases(state, rounds),
            RefitWinner(state, time_budget, is_timed=searches),
            RestoreWeights(state, limit, best_trials=1),
            ScoreWinner(state, time_budget, is_timed=searches),
        ]
        super().__init__(phases, limit, total=None)

    def next(self, records: TrialRecords) -> Action | None:
        self._time.costs.learn(records.trials)  # reused epochs may have been added since the last update
        return super().next(records)

    def ending(self) -> Ending:
        records = self._state.records()
        if self._state.recorder.stops.for_sweep and self._state.activity == "searching":
            return Ending("stopped", ASKED if self._searches else LAST_STEPS)
        if not ranked(records.trials):
            return Ending("stopped", "no trial has succeeded")
        if self.has_final_work():
            return Ending("stopped", LAST_STEPS)
        has_time_left = self._time.left > self._time.grace
        is_early = has_time_left and tuning_gains_nothing(self._standings_of(records))
        return Ending("finished", ENDED_EARLY if is_early else "")
