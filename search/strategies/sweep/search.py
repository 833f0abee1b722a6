"""The phase that searches the user's space: first `search.start_with`, then what a proposer draws."""

import random

from thawtune.search.engine.phase import Phase, Start, TrialRecords
from thawtune.search.store.checkpoint_store import Forks
from thawtune.search.store.records import Trial
from thawtune.search.strategies.proposer import Proposer
from thawtune.spaces.grid import Grid
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Job


class ProposedTrials(Phase):
    def __init__(self, job: Job, records: TrialRecords, proposer: Proposer, grid: Grid | None) -> None:
        sweep = job.sweep
        self._space = sweep.full_space
        self._proposer = proposer
        # Each is seeded by its position, so that a resume finds the same plans and knows which have run.
        self._start_with = (
            job.plan(self._space.completed(given, random.Random(f"{sweep.seed} start {place}"), sweep.epochs))
            for place, given in enumerate(sweep.start_with)
        )
        searched = records.searched
        limit = min(sweep.search.trial_limit, len(grid)) if grid else sweep.search.trial_limit
        self.left = max(0, limit - len(searched))  # the number of trials that are still to start
        self.why_exhausted = ""
        self.forks = Forks(grid.first if grid and sweep.cache else ())
        if grid:
            proposer.walk(grid.plans(self.forks.add) if sweep.cache else grid.plans())
            for trial in searched:
                plan = job.plan(trial.full_config)
                self.forks.started(plan)
                self.forks.reached(plan, trial)

    def next(self, records: TrialRecords) -> Start | None:
        if not self.left:
            return None
        plan = self._proposer.first_new(self._start_with) or self._proposer.propose(records.next_number)
        if plan is not None:
            self.left -= 1
            self.forks.started(plan)
            return Start(plan, "searched", tuned=self._space.searched_keys(plan.effective_config))
        awaits_results = self._proposer.is_waiting and bool(records.active)
        if not awaits_results:
            self.why_exhausted = self._proposer.why_none
            self.left = 0
        return None

    def started(self, trial: Trial) -> None:
        if trial.role == "searched":
            self._proposer.started(trial)

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> None:
        self.forks.reached(plan, trial)
        if trial.role == "searched":
            self._proposer.reported(trial)

    def ended(self, trial: Trial) -> None:
        if trial.role == "searched":
            self._proposer.ended(trial)
