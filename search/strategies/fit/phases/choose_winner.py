"""The phase that keeps the winner and the runner-up marked in the records."""

from thawtune.search.engine.phase import Phase, TrialRecords
from thawtune.search.engine.state import SweepState
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.fit.winner import WinnerChooser
from thawtune.trainables.io.storage import shell_path


class ChooseWinner(Phase):
    def __init__(self, state: SweepState, time_budget: TimeBudget) -> None:
        self._state = state
        self._shown: int | None = None  # the leader that was last announced
        self._chooser = WinnerChooser(
            state.job, state.goal, time_budget.refit_images, time_budget.refit_trains_longer
        )

    def update(self, records: TrialRecords) -> None:
        finalists = self._chooser.finalists(records.trials)
        trials = {trial.trial: trial for trial in records.trials}
        # The new winner is written first, so that a reader never finds the records without a winner.
        places: dict[int, int | None] = {trial.trial: place for place, trial in enumerate(finalists)}
        for number, trial in trials.items():
            if trial.place is not None:
                places.setdefault(number, None)
        for number, place in places.items():
            if trials[number].place != place:
                self._state.recorder.commit(trials[number].changed(place=place))
        # A leader that has been promoted is out of the choice while it runs, but it has not been beaten.
        is_leader_running = any(trial.trial == self._shown for trial in records.active)
        if finalists and not is_leader_running:
            self._shown = finalists[0].trial
            self._state.progress.show_leader(finalists[0], shell_path(self._state.job.folder.location))
