"""The trials that a sweep has yet to begin: the recipes, `search.start_with`, then what is proposed."""

import itertools
import random
from collections import deque
from collections.abc import Container, Iterable, Sequence

from thawtune.search.store.checkpoint_store import Forks
from thawtune.search.store.records import Goal, Trial
from thawtune.search.strategies.sweep.proposers import Proposer
from thawtune.spaces.config import Config
from thawtune.spaces.grid import Grid
from thawtune.spaces.plan import Plan
from thawtune.spaces.presets import recipes
from thawtune.spaces.space import Space
from thawtune.trainables.messages.job import Job


def recipes_of(job: Job) -> dict[str, Config]:
    typical = job.sweep.full_space.typical(job.sweep.epochs)
    return recipes(typical, job.sweep.epochs, job.model_info(typical).rates)


class TrialFactory:
    """Makes the records of new trials, with the lowest numbers that are free."""

    def __init__(self, space: Space, goal: Goal, earlier: Iterable[Trial]) -> None:
        self._space = space
        self._goal = goal
        taken = {trial.trial for trial in earlier}
        self._free = (number for number in itertools.count() if number not in taken)
        self.next_number = next(self._free)
        self.numbers_given: list[int] = []

    def new(self, plan: Plan, recipe: str | None) -> Trial:
        number = self.next_number
        self.numbers_given.append(number)
        self.next_number = next(self._free)
        active = plan.config.active(len(plan.stages))
        # A key that was never drawn has its default, which may lie outside its domain.
        domains = {} if recipe else self._space.tuned
        tuned = tuple(key for key, domain in domains.items() if key in active and domain.holds(active[key]))
        return Trial(
            trial=number,
            goal=self._goal,
            role="searched" if recipe is None else "recipe",
            recipe=recipe,
            config=active,
            tuned=tuned,
            drawn=plan.config.flat(),
        )


class TrialQueue:
    def __init__(
        self, job: Job, goal: Goal, proposer: Proposer, grid: Grid | None, earlier: Sequence[Trial]
    ) -> None:
        self.job = job
        self._space = job.sweep.full_space
        self.proposer = proposer
        sweep = job.sweep
        searched = [trial for trial in earlier if trial.role == "searched"]
        wanted = recipes_of(job) if sweep.search.runs_recipes else {}
        begun = {trial.recipe for trial in earlier}
        self._recipes = deque((name, config) for name, config in wanted.items() if name not in begun)
        # Seeded by their place, so that a resume finds the same plans, and knows those that have run.
        self._first = (
            job.plan(self._space.completed(given, random.Random(f"{sweep.seed} start {place}"), sweep.epochs))
            for place, given in enumerate(sweep.start_with)
        )
        limit = min(sweep.search.trial_limit, len(grid)) if grid else sweep.search.trial_limit
        self._searches = max(0, limit - len(searched))
        self._factory = TrialFactory(self._space, goal, earlier)
        self.why_exhausted = ""
        self.forks = Forks(grid.first if grid and sweep.cache else ())
        if grid:
            proposer.walk(grid.plans(self.forks.add) if sweep.cache else grid.plans())
            for trial in searched:
                plan = job.plan(trial.full_config)
                self.forks.started(plan)
                self.forks.reached(plan, trial)

    @property
    def left(self) -> int:
        return len(self._recipes) + self._searches

    def has_more(self, recorded: Container[int]) -> bool:
        """Return whether trials remain.

        One that never got a worker has no record, so a resume draws it again.
        """
        return self.left > 0 or any(number not in recorded for number in self._factory.numbers_given)

    def next(self, may_wait: bool) -> tuple[Trial, Plan] | None:
        """Return the next trial.

        With `may_wait`, results are still to come, and a searcher may wait for them.
        """
        if self._recipes:
            recipe, config = self._recipes.popleft()
            recipe_plan = self.job.plan(config)
            return self._factory.new(recipe_plan, recipe), recipe_plan
        if not self._searches:
            return None
        plan = self.proposer.first_new(self._first) or self.proposer.propose(self._factory.next_number)
        if plan is not None:
            self._searches -= 1
            self.forks.started(plan)
            return self._factory.new(plan, None), plan
        if not (may_wait and self.proposer.is_waiting):
            self.why_exhausted = self.proposer.why_none
            self._searches = 0
        return None
