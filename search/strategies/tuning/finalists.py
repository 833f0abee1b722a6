"""The phase that takes the last round if no branch can end a trunk: the leaders run to their own ends."""

from thawtune.search.engine.phase import Pause, Phase, Resume, TrialRecords
from thawtune.search.store.ranking import best_ended
from thawtune.search.store.records import Trial
from thawtune.search.strategies.tuning.rounds import Rounds, RoundsOf
from thawtune.search.strategies.tuning.time_left import can_finish, can_go_on
from thawtune.spaces.plan import Plan


def is_round_of_finalists(rounds: Rounds) -> bool:
    return rounds.is_last_round and not rounds.can_branch


def _finalists(rounds: Rounds) -> list[Trial]:
    """Return the best trunks, one for each worker. Those that can still end in time come first."""
    unfinished = [trunk for trunk in rounds.leaders if trunk.is_open and can_go_on(rounds, trunk)]
    return sorted(unfinished, key=lambda trunk: not can_finish(rounds, trunk))[: rounds.workers]


class Finalists(Phase):
    def __init__(self, rounds_of: RoundsOf) -> None:
        self._rounds_of = rounds_of

    def next(self, records: TrialRecords) -> Resume | None:
        rounds = self._rounds_of(records)
        if not rounds.terms.models or not is_round_of_finalists(rounds):
            return None
        waiting = (trunk for trunk in _finalists(rounds) if trunk.status == "paused")
        return next((Resume(trunk.trial) for trunk in waiting), None)

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Pause | None:
        if not trial.is_trunk:
            return None
        rounds = self._rounds_of(records)
        if not is_round_of_finalists(rounds):
            return None
        finalists = _finalists(rounds)
        has_one_ended = best_ended(rounds.trunks) is not None
        if not has_one_ended and not any(can_finish(rounds, trunk) for trunk in finalists):
            return None  # the time will stop the sweep, and a resume continues it
        is_finalist = any(trunk.trial == trial.trial for trunk in finalists)
        return None if is_finalist else Pause("the time left is for the leaders")
