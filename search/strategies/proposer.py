"""Where the configs of a search come from: a grid or random draws. No plan is proposed twice."""

import itertools
import random
from collections.abc import Iterable, Iterator

from thawtune.search.store.records import Trial
from thawtune.spaces.plan import Plan
from thawtune.spaces.sweep import MAX_TRIALS
from thawtune.trainables.messages.job import Job

GUIDED_TRIES = 8  # after so many plans that were tried before, a random draw takes over
_RANDOM_TRIES = 200


class Proposer:
    """Draws at random. When that finds nothing new, it walks what is left of a finite space, or a grid."""

    is_waiting = False  # for results, before it proposes more
    why_none = "every distinct plan of the space was tried"

    def __init__(self, job: Job, earlier: Iterable[Trial]) -> None:
        self._sweep = job.sweep
        self._space = job.sweep.full_space
        self._compile = job.plan
        self._seen = {job.plan(trial.full_config).key for trial in earlier}
        self._walk: Iterator[Plan] | None = None

    def walk(self, plans: Iterator[Plan]) -> None:
        """Propose these plans in turn, and draw none."""
        self._walk = itertools.chain(plans)  # a bare generator would be closed with `_candidates`

    def first_new(self, plans: Iterator[Plan]) -> Plan | None:
        plan = next((plan for plan in plans if plan.key not in self._seen), None)
        if plan is not None:
            self._seen.add(plan.key)
        return plan

    def propose(self, number: int) -> Plan | None:
        """Return a plan for the trial of this number."""
        return self.first_new(self._candidates(number))

    def _candidates(self, number: int) -> Iterator[Plan]:
        rng = random.Random(f"{self._sweep.seed} {number}")
        for _ in range(0 if self._walk is not None else _RANDOM_TRIES):
            yield self._compile(self._space.build(lambda key, domain: domain.draw(rng), self._sweep.epochs))
        if self._space.size <= MAX_TRIALS:
            self._walk = self._walk or map(self._compile, self._space.grid(self._sweep.epochs))
            yield from self._walk

    def started(self, trial: Trial) -> None:
        """Take note of a trial that is about to run."""

    def reported(self, trial: Trial) -> None:
        """Take note of an epoch that a trial has finished."""

    def ended(self, trial: Trial) -> None:
        """Take note of a trial's outcome."""
