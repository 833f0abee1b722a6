"""The phase that pauses trunks at the rungs, resumes the best of them, and prunes the others."""

import math

from thawtune.search.engine.phase import Pause, Phase, Resume, TrialRecords
from thawtune.search.engine.state import SweepState
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Trial, now
from thawtune.search.strategies.tuning.finalists import is_round_of_finalists
from thawtune.search.strategies.tuning.rounds import RUNGS, Rounds, RoundsOf
from thawtune.search.strategies.tuning.time_left import can_finish
from thawtune.spaces.plan import Plan
from thawtune.spaces.units import epochs_text

_NOT_CONTINUED = "the search ended before it was continued"


def _promoted(rounds: Rounds, rung: int) -> list[Trial]:
    """Return the trunks that go on from a rung. While others have yet to arrive, fewer do."""
    ranking = rounds.ranked_at(rung)
    behind = [trunk for trunk in rounds.trunks if trunk.is_open and len(rounds.rung_epochs(trunk)) <= rung]
    awaited = [trunk for trunk in behind if trunk.is_cut_short]
    if rung:
        awaited += [
            trunk for trunk in _promoted(rounds, rung - 1) if trunk in behind and trunk not in awaited
        ]
    places = rounds.promoted_counts(len(rounds.trunks))[rung]
    return ranking[: len(ranking) * places // max(1, len(ranking) + len(awaited))]


def _passes_anyway(rounds: Rounds, trunk: Trial, rung: int) -> bool:
    """A recipe is what the search is compared with. Without a time budget it runs to its end."""
    is_last_rung = rung == len(RUNGS) - 1
    return trunk.role == "recipe" and (not is_last_rung or math.isinf(rounds.terms.seconds_left))


def _why_outranked(rounds: Rounds, rung: int, ranking: list[Trial], place: int, places: int) -> str:
    """Say which score was judged, and which was needed. `place` counts from 1."""
    trunk = ranking[place - 1]
    last_promoted = ranking[places - 1]
    epochs = rounds.rung_epochs(trunk)[rung]
    own = trunk.history[epochs - 1].metrics
    needed = last_promoted.history[rounds.rung_epochs(last_promoted)[rung] - 1].metrics
    metric = trunk.goal.metric
    judged = f"its {metric} was {own[metric]:.4f}, and it needed {needed[metric]:.4f}"
    if own[metric] == needed[metric]:
        judged = (
            f"its {metric} of {own[metric]:.4f} was a tie, its val_loss was {own['val_loss']:.4f}, "
            f"and it needed {needed['val_loss']:.4f}"
        )
    where = f"at rung {rung + 1}, which keeps {places}"
    return f"ranked {place} of {len(ranking)} {where}: after {epochs_text(epochs)} {judged}"


def _continued_trunks(trials: list[Trial]) -> set[int]:
    """Return the numbers of the trunks from which a trial has branched."""
    return {trial.branch.trunk for trial in trials if trial.branch is not None}


class Promotion(Phase):
    def __init__(self, state: SweepState, rounds_of: RoundsOf) -> None:
        self._state = state
        self._rounds_of = rounds_of
        self._prunes = state.job.sweep.search.pruner != "none"
        # A search that has been given more time continues the trunk of its earlier winner.
        self._earlier_leaders = _continued_trunks(state.records().trials)

    def _may_go_on(self, rounds: Rounds, trunk: Trial) -> bool:
        passed = len(rounds.rung_epochs(trunk))
        if not passed or not self._prunes or trunk.trial in self._earlier_leaders:
            return True
        return trunk in _promoted(rounds, passed - 1)

    def next(self, records: TrialRecords) -> Resume | None:
        rounds = self._rounds_of(records)
        if not rounds.terms.models or rounds.is_last_round:
            return None
        has_branched = _continued_trunks(records.trials) - self._earlier_leaders
        paused = [t for t in rounds.leaders if t.status == "paused" and t.trial not in has_branched]
        for trunk in sorted(paused, key=lambda trunk: len(rounds.rung_epochs(trunk))):
            if self._may_go_on(rounds, trunk):
                return Resume(trunk.trial)
        # The others wait for a running trunk to reach their rung. Under a time budget, waiting saves nothing.
        is_waiting = any(trunk.status == "running" for trunk in rounds.trunks)
        if paused and is_waiting and not math.isinf(rounds.terms.seconds_left):
            return Resume(paused[0].trial)
        return None

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Pause | None:
        if not trial.is_trunk:
            return None
        rounds = self._rounds_of(records)
        if is_round_of_finalists(rounds):
            return None
        reached = rounds.rungs_reached(trial, len(plan.stages))
        before = rounds.rungs_reached(trial.changed(history=trial.history[:-1]), len(plan.stages))
        is_at_a_rung = len(reached) > len(before)
        if self._prunes and is_at_a_rung and not _passes_anyway(rounds, trial, len(reached) - 1):
            return Pause(f"at rung {len(reached)}")
        if rounds.is_last_round and not can_finish(rounds, trial):
            return Pause("the time left is for the branches")
        if not rounds.terms.models and len(reached) == len(RUNGS):
            return Pause("tuning gains nothing so far")
        return None

    def update(self, records: TrialRecords) -> None:
        paused = [trial for trial in records.trials if trial.status == "paused"]
        if not paused:
            return
        if self._state.activity == "searching":
            self._prune_the_outranked(self._rounds_of(records))
            return
        winners = ranked(records.trials)[:1]
        kept = _continued_trunks(winners) | {winner.trial for winner in winners}
        for trunk in paused:
            if trunk.trial not in kept:
                self._prune(trunk, _NOT_CONTINUED)

    def _prune_the_outranked(self, rounds: Rounds) -> None:
        """Prune the paused trunks that will not be promoted, whatever the trunks still to come may score."""
        spared = _continued_trunks(list(rounds.terms.trials))
        for rung, places in enumerate(rounds.promoted_counts(rounds.planned_trunks) if self._prunes else ()):
            ranking = rounds.ranked_at(rung)
            for place, trunk in enumerate(ranking[places:], start=places + 1):
                waits_here = trunk.status == "paused" and len(rounds.rung_epochs(trunk)) == rung + 1
                if waits_here and trunk.trial not in spared:
                    self._prune(trunk, _why_outranked(rounds, rung, ranking, place, places))

    def _prune(self, trunk: Trial, reason: str) -> None:
        stored = self._state.recorder.trials[trunk.trial]
        pruned = stored.changed(status="pruned", reason=reason, finished_at=now())
        self._state.recorder.commit(pruned)
        self._state.progress.changed(pruned)
