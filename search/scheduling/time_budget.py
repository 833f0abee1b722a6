"""A fit's time: what is left for the search once the refit and the test split have theirs."""

import time
from collections.abc import Callable, Iterable

from thawtune.search.scheduling.cost_model import COLD_SECONDS, MULTIPLY_ADDS_A_SECOND, Compute, CostModel
from thawtune.search.store.records import Refit, Trial
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.messages.job import Job

_REFIT_SHARE = 0.35  # of the budget, at most, for images that the search left out
_TEST_SHARE = 0.2
_GRACE = 0.07  # by which an estimate may be wrong before work is given up


def with_fit_defaults(sweep: Sweep, images: int, classes: int, compute: Compute) -> Sweep:
    """Fill in a time budget that grows with the images, and the validation images that it can afford."""
    cores = compute.speed / MULTIPLY_ADDS_A_SECOND["cpu"]  # that a worker is worth
    budget = sweep.search.time_budget or 60 * min(60, max(5, round(images / cores / 150)))
    limit = sweep.data.val_limit or int(max(500, 2 * budget * cores, 5 * classes))
    search = sweep.search.model_copy(update={"time_budget": budget})
    data = sweep.data.model_copy(update={"val_limit": limit})
    return sweep.model_copy(update={"search": search, "data": data})


def sample_size(seconds: float, compute: Compute, classes: int) -> int:
    """Return how many training images a search of this length can afford. It doubles in steps."""
    wanted = max(seconds * compute.speed / 15e9, 20 * classes)
    size = 500
    while 2 * size <= wanted:
        size *= 2
    return size


def refit_epochs(trial: Trial) -> int:
    """Return all epochs of a completed trial, whose rate is lowest at the end, or else up to its best one."""
    return trial.epochs if trial.status == "completed" else (trial.best_epoch or 0) + 1


class TimeBudget:
    def __init__(
        self,
        job: Job,
        compute: Compute,
        end: float,
        decoding: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`decoding` is the time that one image file takes."""
        self._job = job
        self.compute = compute
        self.end = end
        self._clock = clock
        self.budget = float(job.sweep.search.time_budget or 0)
        size = sample_size(self.budget, compute, len(job.catalog.classes))
        count = len(job.catalog.splits["train"])
        self.train_limit = size if count > 1.5 * size else None
        if (pins := job.sweep.full_space).has("train_limit"):
            self.train_limit = pins.extremes("train_limit")[0]
        self.costs = CostModel(job, compute, decoding, train_limit=self.train_limit)

    @property
    def left(self) -> float:
        return self.end - self._clock()

    @property
    def grace(self) -> float:
        return _GRACE * self.budget

    def is_overrun(self, running_refit: Refit | None) -> bool:
        """Return whether a final step is to be given up. A refit that is nearly done gets the grace twice."""
        overrun = -self.left
        if overrun < self.grace:
            return False
        if running_refit is None or not running_refit.checkpoints:
            return True
        done = len(running_refit.checkpoints)
        remaining = running_refit.seconds / done * (running_refit.epochs - done)
        return overrun + remaining > 2 * self.grace

    def refit_seconds(self, plan: Plan, epochs: int | None = None) -> float:
        return self.costs.total(plan, True, epochs) / self.compute.last_speed_up

    def test_seconds(self, config: Config) -> float:
        return self.costs.test(self._job.sized_model(config)) / self.compute.last_speed_up

    def refit_plan(self, plan: Plan, epochs: int | None, seconds: float) -> Plan:
        """Return the plan on as many of the images that the search left out as these seconds allow."""
        count = len(self._job.catalog.splits["train"])
        limit = plan.config.train_limit
        if limit is None or self._job.sweep.full_space.has("train_limit"):
            return plan
        while count > 1.2 * limit:
            whole = count == len(self._job.catalog.splits["train"])
            wider = self._job.plan(plan.config.model_copy(update={"train_limit": None if whole else count}))
            if self.refit_seconds(wider, epochs) <= seconds:
                return wider
            count = int(0.7 * count)
        return plan

    def reserve(self, plan: Plan, epochs: int | None = None) -> float:
        """Return the seconds that have to be left when the search ends, if this plan wins."""
        seconds = min(self.test_seconds(plan.config), _TEST_SHARE * self.budget)
        if self._job.sweep.search.refit:
            seconds += self.refit_seconds(self.refit_plan(plan, epochs, _REFIT_SHARE * self.budget), epochs)
        return seconds + COLD_SECONDS if seconds else 0.0

    def reserve_for(self, leaders: Iterable[Trial]) -> float:
        """Return the seconds that the final steps need, whichever of these trials wins."""
        reserves = [0.0]
        for trial in leaders:
            epochs = None if trial.status == "running" else refit_epochs(trial)
            reserves.append(self.reserve(self.costs.plan_of(trial), epochs))
        return max(reserves)

    def allows(self, plan: Plan, most: float) -> bool:
        """Return whether a new trial ends within `most` seconds, and can still be refitted if it wins."""
        seconds = self.costs.total(plan)
        return seconds <= most and seconds <= self.left - self.reserve(plan)
