"""A fit's time: what is left for the search once the refit and the test split have theirs."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from thawtune.search.store.records import Refit, Trial
from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.fit.sizes import search_limit
from thawtune.search.strategies.tuning.trunks import can_branch, longest_length
from thawtune.spaces.config import Config, TunedConfig
from thawtune.spaces.plan import Plan
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.sources.listing import reading_threads
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.cost import COLD_SECONDS, Timings
from thawtune.trainables.methods.probe.cost import KernelProbeCost

_REFIT_SHARE = 0.35  # the largest share of the budget for a refit on images that the search left out
# A refit that continues a tuned winner gets this share of the budget, and never less than the second.
_CONTINUED_SHARE = 0.45
_LEAST_CONTINUED_SHARE = 0.3
_FEWEST_CONTINUED_EPOCHS = 6  # such a refit adds images only while the time allows this many epochs
_TEST_SHARE = 0.2  # the largest share of the budget that is reserved for the test split
_GRACE = 0.07  # work is given up once it overruns its time by this share of the budget
_CHECKING_SECONDS = 4e-4  # to hash an added image and look for its copies, apart from decoding it
_COMPARING_SECONDS = 2e-3  # to compare one validation or test image with all the added images
_DDP_EFFICIENCY = 0.6  # each further set of ranks adds this share of one trial's speed to a refit
_DDP_START_SECONDS = 25.0


class Continuation(NamedTuple):
    """How a refit continues a tuned trial."""

    train_limit: int | None
    epochs: int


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

    def _refit_seconds(self, config: Config, setup: float, training: float) -> float:
        """Turn the seconds on one trial's worker into those on the threads or ranks that a refit gets."""
        if (ddp_scale := self.refit_ddp_scale(config)) > 1:
            seconds = _DDP_START_SECONDS + setup + training / (1 + _DDP_EFFICIENCY * (ddp_scale - 1))
        else:
            seconds = (setup + training) / self.compute.last_speed_up
        return self._checking_seconds(config) + seconds

    def refit_seconds(self, plan: Plan, epochs: int | None = None) -> float:
        cost = self.costs.of(plan)
        setup = cost.setup(with_val=True)
        return self._refit_seconds(plan.config, setup, cost.total(with_val=True, epochs=epochs) - setup)

    def may_continue(self, config: Config) -> bool:
        """Return whether a refit may continue a trial of this config, for as long as the time allows."""
        is_constant = isinstance(config, TunedConfig) and config.lr_schedule == "constant"
        return is_constant and self.job.sweep.search.refit and can_branch(self.job)

    def continued_seconds(self, plan: Plan, continuation: Continuation) -> float:
        config = plan.config.changed(train_limit=continuation.train_limit)
        cost = self.costs.of(dataclasses.replace(plan, config=config))  # the stages' work is the same
        training = continuation.epochs * cost.epoch(plan.stages[-1], with_val=True)
        return self._refit_seconds(config, cost.setup(with_val=True), training)

    def continuation(self, plan: Plan, seconds: float) -> Continuation:
        """Return the most images, and then the most epochs, that these seconds allow. It may be none."""
        limits = self._wider_limits(plan.config)
        shortest = (Continuation(limit, _FEWEST_CONTINUED_EPOCHS) for limit in limits)
        fitting = (short.train_limit for short in shortest if self.continued_seconds(plan, short) <= seconds)
        train_limit = next(fitting, plan.config.train_limit)
        setup, with_one = (self.continued_seconds(plan, Continuation(train_limit, n)) for n in (0, 1))
        epochs = int(max(0.0, seconds - setup) / (with_one - setup))
        return Continuation(train_limit, min(epochs, longest_length(self.job, plan.config)))

    def _continued_reserve(self, plan: Plan, share: float) -> float:
        seconds = share * self.budget
        wanted = self.continuation(plan, seconds)
        if wanted.epochs < len(plan.stages):
            return seconds
        return self.continued_seconds(plan, wanted._replace(epochs=len(plan.stages)))

    @property
    def tuning_seconds(self) -> float:
        """The part of the budget that is for the search, if a tuned trial wins."""
        return self.budget * (1 - _CONTINUED_SHARE if self.job.sweep.search.refit else 1)

    def tuning_seconds_left(self, leader: Plan | None) -> float:
        """Return the seconds that are left for the search among tuned trials, of which this one leads."""
        if leader is None:
            return self.left - (self.budget - self.tuning_seconds)
        if self.may_continue(leader.config):
            return self.left - self._test_reserve(leader) - self._continued_reserve(leader, _CONTINUED_SHARE)
        return self.left - self.reserve(leader)

    def test_seconds(self, config: Config) -> float:
        return self.timings.test_seconds(self.job.sized_model(config)) / self.compute.last_speed_up

    def seconds_after_reading(self, plan: Plan) -> float:
        """Return the seconds that a kernel head's refit needs once it has its features, with the test."""
        cost = self.costs.of(plan)
        assert isinstance(cost, KernelProbeCost)
        solving = cost.seconds_after_reading() / self.compute.last_speed_up
        return solving + self._test_reserve(plan)

    def _wider_limits(self, config: Config) -> Iterator[int | None]:
        """Yield values of `train_limit` that add images which the search left out, the largest first."""
        catalog = self.job.catalog
        count = 0 if self.job.sweep.full_space.has("train_limit") else catalog.training_images
        while count > 1.2 * catalog.training_count(config.train_limit):
            yield None if count == len(catalog.splits["train"]) else count
            count = int(0.7 * count)

    def refit_plan(self, plan: Plan, epochs: int | None, seconds: float) -> Plan:
        """Return the plan on as many of the images that the search left out as these seconds allow."""
        wider = (
            self.job.plan(plan.config.changed(train_limit=limit)) for limit in self._wider_limits(plan.config)
        )
        return next((each for each in wider if self.refit_seconds(each, epochs) <= seconds), plan)

    def refit_images(self, trial: Trial) -> int:
        """Return about how many images the trial would be refitted on, if it won."""
        plan = self.costs.plan_of(trial)
        train_limit = plan.config.train_limit
        if self.may_continue(plan.config):
            train_limit = self.continuation(plan, _CONTINUED_SHARE * self.budget).train_limit
        elif self.job.sweep.search.refit:
            train_limit = self.refit_plan(
                plan, refit_epochs(trial), _REFIT_SHARE * self.budget
            ).config.train_limit
        return self.timings.count("train", train_limit) + self.timings.count("val")

    def refit_trains_longer(self, trial: Trial) -> bool:
        """Return whether the time has cut a trial short, and its refit would go on from there."""
        config = self.costs.plan_of(trial).config
        is_promoted = trial.is_trunk or trial.branch is not None
        return (
            is_promoted and self.may_continue(config) and 2 * trial.epochs <= longest_length(self.job, config)
        )

    def _test_reserve(self, plan: Plan) -> float:
        return min(self.test_seconds(plan.config), _TEST_SHARE * self.budget)

    def reserve(self, plan: Plan, epochs: int | None = None) -> float:
        """Return the seconds that have to be left when the search ends, if this plan wins."""
        seconds = self._test_reserve(plan)
        if self.may_continue(plan.config):
            seconds += self._continued_reserve(plan, _LEAST_CONTINUED_SHARE)
        elif self.job.sweep.search.refit:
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
