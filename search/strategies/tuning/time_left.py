"""How many more epochs of a trunk the time left allows, by the speed that the trunk has shown."""

import itertools
import statistics

from thawtune.search.store.records import Trial
from thawtune.search.strategies.tuning.rounds import Rounds

_TIMED_EPOCHS = 7  # a trunk's speed is that of its latest epochs
_USED_SHARE = 0.96  # of the time left, since an epoch's time varies
_RESTART_SECONDS = 1.5  # for a worker to take up another plan


def epoch_seconds(trunk: Trial) -> float:
    """Return the time from one of the trunk's epochs to the next, with what Ray and the driver add."""
    recent = trunk.history[-_TIMED_EPOCHS:]
    pairs = [(a, b) for a, b in itertools.pairwise(recent) if not b.reused]
    # A longer gap was a pause.
    gaps = [min(max(b.finished_at - a.finished_at, b.seconds), 1.1 * b.seconds + 0.5) for a, b in pairs]
    return statistics.median(gaps or [epoch.seconds for epoch in recent])


def affordable_epochs(seconds_left: float, seconds_per_epoch: float) -> float:
    return (_USED_SHARE * seconds_left - _RESTART_SECONDS) / max(seconds_per_epoch, 1e-3)


def _epochs_left(rounds: Rounds, trunk: Trial) -> float:
    return affordable_epochs(rounds.terms.seconds_left, epoch_seconds(trunk))


def can_finish(rounds: Rounds, trunk: Trial) -> bool:
    """Return whether the time left allows the rest of the trunk's own plan."""
    return rounds.length_of(trunk) - trunk.epochs <= _epochs_left(rounds, trunk)


def can_go_on(rounds: Rounds, trunk: Trial) -> bool:
    """Return whether the time left allows another epoch of the trunk."""
    return _epochs_left(rounds, trunk) >= 1
