"""Where the search among trunks stands, and how its time is divided. Both follow from the records."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from thawtune.search.engine.phase import Start, TrialRecords
from thawtune.search.store.records import Trial
from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.tuning.trunks import FEWEST_EPOCHS, TrunkConfigs, can_branch
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan
from thawtune.spaces.portfolio_space import searched_keys

# The share of the search's time for which its winner trains. The rest of the workers' time finds the winner.
WINNER_SHARE = 0.75
# The rungs, and the start of the last round, as shares of the winner's training.
RUNGS = (1 / 9, 1 / 3)
_LAST_ROUND = 2 / 3
PROMOTED_SHARE = 1 / 3
_TIME_TO_SPARE = 1.1  # a leader's remaining epochs are given this many times their expected seconds
_MAX_BRANCHES = 3  # the most trials that are held back for branches, if the trials are limited
_LENGTH_KEYS = ("train_epochs", "cooldown_epochs", "warmup_epochs")


class Terms(NamedTuple):
    """What a strategy grants the search at one moment."""

    costs: CostModel
    configs: TrunkConfigs
    models: Sequence[str]  # whose recipes are tried, in turn. Without any, the search rests.
    trials: Sequence[Trial]  # that may be compared with one another
    winner_seconds: float  # infinite without a time budget
    seconds_left: float


def _trained_seconds(trial: Trial) -> list[float]:
    """Return the seconds up to each epoch's end. The set-up in the first epoch is left out."""
    seconds = [epoch.seconds for epoch in trial.history]
    if seconds:
        seconds[0] = min(seconds[:2]) if len(seconds) > 1 else seconds[0] / 2
    return list(itertools.accumulate(seconds))


def standing(trial: Trial, epochs: int) -> tuple[float, float]:
    """Return what a trunk is ranked by after so many epochs. Higher is better."""
    metrics = trial.history[epochs - 1].metrics
    return trial.goal.merit(metrics[trial.goal.metric]), -metrics["val_loss"]


def _without_length(config: Config) -> str:
    return repr([(key, value) for key, value in config.flat().items() if key not in _LENGTH_KEYS])


class Rounds:
    """All trunks train up to the first rung, the best third up to the second, and the best third of those
    until the last round. That round is for the leader's branches.
    """

    def __init__(self, terms: Terms, records: TrialRecords) -> None:
        self.terms = terms
        self.costs = terms.costs
        self.job = terms.costs.timings.job
        self.workers = terms.costs.timings.compute.workers
        self.can_branch = can_branch(self.job)
        self._records = records
        self._rung_epochs: dict[int, list[int]] = {}
        self.trunks = [
            trial for trial in terms.trials if trial.is_trunk and trial.status not in ("failed", "diverged")
        ]

    def length_of(self, trunk: Trial) -> int:
        return len(self.costs.plan_of(trunk).stages)

    @functools.cached_property
    def _longest_length(self) -> int:
        return max(map(self.length_of, self.trunks), default=0)

    def rung_epochs(self, trunk: Trial) -> list[int]:
        """Return the number of epochs after which the trunk reached each rung, as far as it has."""
        if trunk.trial not in self._rung_epochs:
            self._rung_epochs[trunk.trial] = self.rungs_reached(trunk, self.length_of(trunk))
        return self._rung_epochs[trunk.trial]

    def rungs_reached(self, trunk: Trial, length: int) -> list[int]:
        """A trunk reaches a rung by its epochs or by its seconds. So a cheap trunk gets more epochs."""
        seconds = _trained_seconds(trunk)
        allowed = math.inf
        full_length = length
        if self.can_branch:  # so a short plan is not judged earlier than its rivals
            allowed = self.terms.winner_seconds
            full_length = max(length, self._longest_length)
        reached = []
        for share in RUNGS:
            last_epoch = min(length, max(1, round(share * full_length)))
            for epochs, spent in enumerate(seconds, start=1):
                rounded_up = spent * (1 + 0.5 / epochs)
                if epochs >= last_epoch or rounded_up >= share * allowed:
                    reached.append(epochs)
                    break
        return reached

    def ranked_at(self, rung: int) -> list[Trial]:
        """Return the trunks that have reached a rung, the best there first. The rungs count from 0."""
        arrived = [trunk for trunk in self.trunks if len(self.rung_epochs(trunk)) > rung]
        return sorted(arrived, key=lambda trunk: standing(trunk, self.rung_epochs(trunk)[rung]), reverse=True)

    @functools.cached_property
    def leaders(self) -> list[Trial]:
        """The trunks that may still win, by the rungs that they have passed and then by their scores."""
        alive = [trunk for trunk in self.trunks if trunk.history and trunk.status != "pruned"]
        return sorted(alive, key=lambda t: (len(self.rung_epochs(t)), standing(t, t.epochs)), reverse=True)

    @functools.cached_property
    def _whole_seconds(self) -> float:
        """The seconds for which a usual trunk trains if it wins."""
        timed = [trunk for trunk in self.trunks if trunk.epochs > 1]
        whole = [_trained_seconds(trunk)[-1] / trunk.epochs * self.length_of(trunk) for trunk in timed]
        usual = statistics.median(whole) if whole else self.terms.winner_seconds
        return min(usual, self.terms.winner_seconds) if self.can_branch else usual

    @functools.cached_property
    def _first_round_seconds(self) -> float:
        """The seconds of one trunk up to the first rung. Long epochs overshoot the rung."""
        spent = [_trained_seconds(trunk)[self.rung_epochs(trunk)[0] - 1] for trunk in self.ranked_at(0)]
        return max(RUNGS[0] * self._whole_seconds, statistics.median(spent or [0.0]))

    def promoted_counts(self, trunks: int) -> list[int]:
        """Return how many of so many trunks go on from each rung. They keep all workers busy."""
        counts = []
        for _ in RUNGS:
            turns = math.ceil(PROMOTED_SHARE * trunks / self.workers - 1e-9)
            trunks = min(trunks, turns * self.workers)
            counts.append(trunks)
        return counts

    def _later_seconds(self, trunks: int) -> float:
        """Return the time that the rounds after the first take, if there are so many trunks."""
        shares = [end - start for start, end in itertools.pairwise((*RUNGS, _LAST_ROUND, 1.0))]
        turns = [math.ceil(count / self.workers) for count in self.promoted_counts(trunks)]
        return self._whole_seconds * sum(map(math.prod, zip(shares, [*turns, 1], strict=True)))

    @functools.cached_property
    def trials_left(self) -> int:
        """How many more trials `search.trials` allows. A plain cool-down only ends a trunk."""
        searched = self._records.searched
        counted = [t for t in searched if t.branch is None or t.branch.decision != "cool down"]
        return max(0, self.job.sweep.search.trial_limit - len(counted))

    @property
    def _spare_workers(self) -> int:
        """The workers that no trial has, and that no paused trunk could take."""
        paused = sum(trunk.status == "paused" for trunk in self.trunks)
        return max(0, self.workers - len(self._records.active) - paused)

    @functools.cached_property
    def planned_trunks(self) -> int:
        """The number of trunks, with those that are still to start. No worker is left without one."""
        search = self.job.sweep.search
        held_back = min(_MAX_BRANCHES, search.trial_limit // 4) if self.can_branch else 0
        started = len(self.trunks)
        most = started + max(0, self.trials_left - held_back)
        if math.isinf(self.terms.seconds_left):
            return most
        count = min(max(1, started + self._spare_workers), most)
        while count < most:
            first_round = math.ceil((count + 1 - started) / self.workers) * self._first_round_seconds
            if first_round + self._later_seconds(count + 1) > self.terms.seconds_left:
                break
            count += 1
        return count

    @property
    def is_last_round(self) -> bool:
        """Whether only the time for the branches is left, or without branches that for the leader's rest."""
        if self.can_branch:
            return self.terms.seconds_left <= (1 - _LAST_ROUND) * self._whole_seconds
        if not self.leaders:
            return False
        leader = self.leaders[0]
        epoch_seconds = _trained_seconds(leader)[-1] / leader.epochs
        rest = (self.length_of(leader) - leader.epochs) * epoch_seconds
        return self.terms.seconds_left <= _TIME_TO_SPARE * rest + self._first_round_seconds

    @functools.cached_property
    def _tried(self) -> set[str]:
        return {_without_length(trial.full_config) for trial in self._records.trials if trial.is_trunk}

    def is_new(self, plan: Plan) -> bool:
        return all(self.costs.plan_of(trial).key != plan.key for trial in self._records.trials)

    def trunk_start(self, config: Config, is_needed: bool = False) -> Start | None:
        """Return the start of a trunk that is new. Unless it is needed, it must also fit the time."""
        if _without_length(config) in self._tried:
            return None
        plan = self.job.plan(config)
        if not self.is_new(plan) or not (is_needed or self._is_affordable(plan)):
            return None
        return Start(
            plan, "searched", tuned=searched_keys(self.job.sweep, self.job.models, plan), is_trunk=True
        )

    def _is_affordable(self, plan: Plan) -> bool:
        cost = self.costs.of(plan)
        if not self.can_branch:
            return cost.total() <= self.terms.seconds_left
        return cost.total(epochs=FEWEST_EPOCHS) <= min(self.terms.winner_seconds, self.terms.seconds_left)


RoundsOf = Callable[[TrialRecords], Rounds]
