"""The phase that prefers a trial which ran to its end to a lucky epoch of a trunk which was cut off."""

from thawtune.search.engine.phase import Phase, TrialRecords
from thawtune.search.engine.state import SweepState
from thawtune.search.evidence.sampling_error import CLEAR_LEAD, Z_95
from thawtune.search.evidence.verdict import margin_between
from thawtune.search.store.ranking import best_ended, ranked_by_score
from thawtune.search.store.records import Trial


class ChooseWinner(Phase):
    """The trunks have hundreds of epochs between them, so the best of those is often just the luckiest."""

    def __init__(self, state: SweepState) -> None:
        self._state = state

    def _leads_clearly(self, trial: Trial, rival: Trial) -> bool:
        """A metric without a known sampling error is taken at its word."""
        goal = self._state.goal
        margin = margin_between(trial, rival, self._state.job.folder)
        lead = goal.merit(trial.best.metrics[goal.metric] - rival.best.metrics[goal.metric])
        return margin is None or lead > margin * CLEAR_LEAD / Z_95

    def _preferred(self, trials: list[Trial]) -> int | None:
        """Return the number of a trial that wins although it does not have the best score."""
        order = ranked_by_score(trials)
        ended = best_ended(order)
        if ended is None or not order[0].is_unfinished_trunk:
            return None
        return None if self._leads_clearly(order[0], ended) else ended.trial

    def update(self, records: TrialRecords) -> None:
        is_searching = self._state.activity == "searching"
        preferred = None if is_searching else self._preferred(records.trials)
        for trial in records.trials:
            place = 0 if trial.trial == preferred else None
            if trial.place != place:
                self._state.recorder.commit(self._state.recorder.trials[trial.trial].changed(place=place))
