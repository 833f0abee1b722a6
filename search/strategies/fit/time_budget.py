"""A fit's time: what is left for the search once the refit and the test split have theirs."""

import time
from collections.abc import Callable, Iterable

from thawtune.search.store.records import Refit, Trial
from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.fit.sizes import search_limit
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.sources.listing import reading_threads
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.cost import COLD_SECONDS, Timings
from thawtune.trainables.methods.probe.cost import KernelProbeCost

_REFIT_SHARE = 0.35  # the largest share of the budget for a refit on images that the search left out
_TEST_SHARE = 0.2  # the largest share of the budget that is reserved for the test split
_GRACE = 0.07  # work is given up once it overruns its time by this share of the budget
_CHECKING_SECONDS = 4e-4  # to hash an added image and look for its copies, apart from decoding it
_COMPARING_SECONDS = 2e-3  # to compare one validation or test image with all the added images
_DDP_EFFICIENCY = 0.6  # each further set of ranks adds this share of one trial's speed to a refit
_DDP_START_SECONDS = 25.0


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
        self.job = job
        self.compute = compute
        self.end = end
        self._clock = clock
        self.budget = float(job.sweep.search.time_budget or 0)
        self._decoding = decoding
        self.checked_images = job.catalog.checked_images
        self.train_limit = search_limit(job.sweep, job.catalog, compute)
        if self.train_limit is not None and job.catalog.in_reserve:
            self.train_limit = min(self.train_limit, self.checked_images)
        self.timings = Timings(job, compute, decoding, train_limit=self.train_limit)
        self.costs = CostModel(self.timings)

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

    def refit_ddp_scale(self, config: Config) -> int:
        """Return by how much a tuned refit multiplies its ranks and its batch.

        The factor is at most the growth of its images, so that the refit takes at least its trial's steps.
        """
        if not config.uses_all_ranks:
            return 1
        images = self.timings.count("train", config.train_limit) + self.timings.count("val")
        return max(1, min(self.compute.ddp_scale, images // self.timings.count("train", self.train_limit)))

    def _checking_seconds(self, config: Config) -> float:
        """Return the seconds in which the driver adds the images that a refit lacks."""
        missing = self.timings.count("train", config.train_limit) - self.checked_images
        if missing <= 0:
            return 0.0
        scored = self.timings.count("val") + self.timings.count("test")
        in_threads = missing * self._decoding + scored * _COMPARING_SECONDS
        return missing * _CHECKING_SECONDS + in_threads / reading_threads()

    def refit_seconds(self, plan: Plan, epochs: int | None = None) -> float:
        seconds = self.costs.of(plan).total(with_val=True, epochs=epochs) / self.compute.last_speed_up
        if (ddp_scale := self.refit_ddp_scale(plan.config)) > 1:
            setup = self.costs.of(plan).setup(with_val=True)
            seconds = _DDP_START_SECONDS + setup + (seconds - setup) / (1 + _DDP_EFFICIENCY * (ddp_scale - 1))
        return self._checking_seconds(plan.config) + seconds

    def test_seconds(self, config: Config) -> float:
        return self.timings.test_seconds(self.job.sized_model(config)) / self.compute.last_speed_up

    def seconds_after_reading(self, plan: Plan) -> float:
        """Return the seconds that a kernel head's refit needs once it has its features, with the test."""
        cost = self.costs.of(plan)
        assert isinstance(cost, KernelProbeCost)
        solving = cost.seconds_after_reading() / self.compute.last_speed_up
        return solving + min(self.test_seconds(plan.config), _TEST_SHARE * self.budget)

    def refit_plan(self, plan: Plan, epochs: int | None, seconds: float) -> Plan:
        """Return the plan on as many of the images that the search left out as these seconds allow."""
        catalog = self.job.catalog
        if self.job.sweep.full_space.has("train_limit"):
            return plan
        count = catalog.training_images
        while count > 1.2 * catalog.training_count(plan.config.train_limit):
            is_the_split = count == len(catalog.splits["train"])
            wider = self.job.plan(plan.config.changed(train_limit=None if is_the_split else count))
            if self.refit_seconds(wider, epochs) <= seconds:
                return wider
            count = int(0.7 * count)
        return plan

    def refit_images(self, trial: Trial) -> int:
        """Return about how many images the trial would be refitted on, if it won."""
        plan = self.costs.plan_of(trial)
        if self.job.sweep.search.refit:
            plan = self.refit_plan(plan, refit_epochs(trial), _REFIT_SHARE * self.budget)
        return self.timings.count("train", plan.config.train_limit) + self.timings.count("val")

    def reserve(self, plan: Plan, epochs: int | None = None) -> float:
        """Return the seconds that have to be left when the search ends, if this plan wins."""
        seconds = min(self.test_seconds(plan.config), _TEST_SHARE * self.budget)
        if self.job.sweep.search.refit:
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
        seconds = self.costs.of(plan).total()
        return seconds <= most and seconds <= self.left - self.reserve(plan)
