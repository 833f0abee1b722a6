"""The phase that ends the best trunks, each in several ways. A branch trains only the epochs that differ."""

import math
from collections.abc import Iterator

from thawtune.search.engine.phase import Action, Phase, Resume, Start, TrialRecords, Wait
from thawtune.search.engine.state import SweepState
from thawtune.search.store.records import Branch, Decision, Trial
from thawtune.search.strategies.tuning.pins import fewest_epochs
from thawtune.search.strategies.tuning.rounds import Rounds, RoundsOf
from thawtune.search.strategies.tuning.time_left import affordable_epochs, can_finish, epoch_seconds
from thawtune.search.strategies.tuning.trunks import cooldown_for
from thawtune.spaces.config import Config, Value
from thawtune.spaces.plan import Plan
from thawtune.spaces.portfolio_space import searched_keys

_MARGIN_OF_A_CHANGE = 1.15  # the trunk has not timed the epochs of a branch that changes their work
_BRANCHED_TRUNKS = 3
_LENGTH_KEYS = ("train_epochs", "cooldown_epochs")


def decisions_at(epoch: int) -> dict[Decision, dict[str, Value]]:
    """Return the keys that take each decision at this epoch, in the order in which they are tried.

    Every branch also cools down.
    """
    unfreezing: dict[str, Value] = {"unfreeze_from_epoch": epoch - 1, "unfreeze_epoch_step": 1}
    unfreezing |= {"unfreeze_layer_step": -1, "unfreeze_layers_max": -1}
    return {
        "cool down": {},
        "unfreeze": unfreezing,
        "add a head": {"head_epoch": epoch},
        "grow the batch": {"batch_multiplier": 2, "batch_multiplier_epoch": epoch},
    }


def ended_at(config: Config, first_own_epoch: int, length: int) -> Config:
    """Return a trunk's config with this length. Its cool-down begins no earlier than `first_own_epoch`."""
    cooldown = min(length - first_own_epoch, cooldown_for(length))
    return config.changed(train_epochs=length, cooldown_epochs=cooldown)


def _fork_epoch(rounds: Rounds, trunk: Trial) -> int:
    """Return the first epoch in which a branch may differ. The trunk's own cool-down cannot be shared."""
    length = rounds.length_of(trunk)
    return min(trunk.epochs, length - cooldown_for(length))


def _branch_plan(rounds: Rounds, trunk: Trial, epoch: int, changes: dict[str, Value]) -> Plan | None:
    """Return the longest plan with these changes that the time allows."""
    job = rounds.job
    own = rounds.costs.plan_of(trunk)
    config = own.config.changed(**changes)
    step = job.plan(ended_at(config, epoch, epoch + 1))
    shares_the_trunk = [stage.key for stage in step.stages[:epoch]] == [s.key for s in own.stages[:epoch]]
    if not shares_the_trunk or any(map(job.sweep.full_space.has, changes)):
        return None
    cost = rounds.costs.of(own)
    seconds = epoch_seconds(trunk) * cost.epoch(step.stages[epoch]) / cost.epoch(own.stages[epoch - 1])
    if changes:
        seconds *= _MARGIN_OF_A_CHANGE
    length = math.floor(min(len(own.stages), epoch + affordable_epochs(rounds.terms.seconds_left, seconds)))
    if length <= epoch or length < fewest_epochs(job.sweep.full_space):
        return None
    return job.plan(ended_at(config, epoch, length))


def _differs(rounds: Rounds, trunk: Trial, plan: Plan) -> bool:
    """Return whether a decision changes anything. For example, a trunk may train all its layers already."""
    last = len(plan.stages) - 1
    without_rate = {"lr": None}
    return rounds.costs.plan_of(trunk).summary(last) | without_rate != plan.summary(last) | without_rate


class Branches(Phase):
    """Begins when the phases before it have nothing to start, or the time left is that of the last round."""

    def __init__(self, state: SweepState, rounds_of: RoundsOf) -> None:
        self._rounds_of = rounds_of
        self._records = state.records
        self._first_seconds: float | None = None  # that were left when the first branch started
        state.recorder.forks = self._wanted_checkpoints

    def _wanted_checkpoints(self) -> Iterator[str]:
        """Yield the checkpoints from which a trunk may go on or branch, the leader's first."""
        rounds = self._rounds_of(self._records())
        for place, trunk in enumerate(rounds.leaders):
            if place < _BRANCHED_TRUNKS and (epoch := _fork_epoch(rounds, trunk)):
                yield trunk.history[epoch - 1].checkpoint
            if trunk.status == "paused":
                yield trunk.history[-1].checkpoint

    def next(self, records: TrialRecords) -> Action | None:
        rounds = self._rounds_of(records)
        if not rounds.terms.models or not rounds.can_branch:
            return None
        if self._first_seconds is None:
            running = [trunk for trunk in rounds.trunks if trunk.status == "running"]
            if running and (not rounds.is_last_round or any(t in running for t in rounds.leaders[:1])):
                return Wait() if rounds.is_last_round else None
        elif rounds.terms.seconds_left < self._first_seconds / 2:  # it could not catch up with the first
            return None
        for trunk in rounds.leaders[:_BRANCHED_TRUNKS]:
            if (action := self._next_ending(rounds, trunk)) is not None:
                self._first_seconds = self._first_seconds or rounds.terms.seconds_left
                return action
        return None

    def _next_ending(self, rounds: Rounds, trunk: Trial) -> Resume | Start | None:
        epoch = _fork_epoch(rounds, trunk)
        taken = {trial.branch for trial in rounds.terms.trials}
        for decision, changes in decisions_at(epoch).items() if epoch else ():
            branch = Branch(trunk=trunk.trial, epoch=epoch, decision=decision)
            is_plain = not changes
            if branch in taken or not (is_plain or rounds.trials_left):
                continue
            if is_plain and trunk.status != "paused":
                continue
            if is_plain and can_finish(rounds, trunk):
                return Resume(trunk.trial)
            plan = _branch_plan(rounds, trunk, epoch, changes)
            if plan is None or not rounds.is_new(plan) or not (is_plain or _differs(rounds, trunk, plan)):
                continue
            tuned = searched_keys(rounds.job.sweep, rounds.job.models, plan, [*_LENGTH_KEYS, *changes])
            if is_plain and trunk.role == "recipe":
                return Start(plan, "recipe", trunk.recipe, tuned, branch=branch)
            return Start(plan, "searched", tuned=tuned, branch=branch)
        return None
