"""The trials that a sweep has yet to begin: first the recipes, then what the search proposes."""

from collections import deque
from collections.abc import Sequence

from thawtune.search.scheduling.proposers import GridProposer, OptunaProposer, Proposer
from thawtune.search.store.records import Goal, Trial
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan, compile_plan
from thawtune.spaces.presets import recipes
from thawtune.trainables.runtime.job import Job


class TrialQueue:
    def __init__(self, job: Job, goal: Goal, grid: list[Plan] | None, earlier: Sequence[Trial]) -> None:
        self._job, self._goal, self._space = job, goal, job.sweep.full_space
        sweep, searched = job.sweep, [trial for trial in earlier if trial.recipe is None]
        limit = sweep.search.trial_limit
        if grid is not None:
            self.proposer: Proposer = GridProposer(sweep, self.compile, searched, grid)
            limit = min(limit, len(grid))
        elif sweep.search.algorithm == "optuna":
            self.proposer = OptunaProposer(sweep, self.compile, searched, goal)
        else:
            self.proposer = Proposer(sweep, self.compile, searched)
        wanted = recipes(self._space, sweep.epochs) if sweep.search.runs_recipes else {}
        begun = {trial.recipe for trial in earlier}
        self._recipes = deque((name, config) for name, config in wanted.items() if name not in begun)
        self._searches = max(0, limit - len(searched))
        self._number = max((trial.trial for trial in earlier), default=-1) + 1
        self.exhausted = False

    @property
    def left(self) -> int:
        return len(self._recipes) + self._searches

    def compile(self, config: Config) -> Plan:
        return compile_plan(config, self._job.sweep.epochs, self._job.models[config.model].layers)

    def next(self) -> tuple[Trial, Plan] | None:
        if self._recipes:
            recipe, config = self._recipes.popleft()
            return self._numbered(self.compile(config), recipe)
        if not self._searches:
            return None
        plan = self.proposer.propose(self._number)
        if plan is None:
            self.exhausted, self._searches = True, 0
            return None
        self._searches -= 1
        return self._numbered(plan, None)

    def _numbered(self, plan: Plan, recipe: str | None) -> tuple[Trial, Plan]:
        active = plan.config.active(self._job.sweep.epochs)
        # A key that was never drawn has its default, which may lie outside its domain.
        drawn = (
            key for key, domain in self._space.tuned.items() if key in active and domain.holds(active[key])
        )
        tuned, number = () if recipe else tuple(drawn), self._number
        self._number += 1
        trial = Trial(
            trial=number, goal=self._goal, config=active, tuned=tuned, drawn=plan.config.flat(), recipe=recipe
        )
        return trial, plan
