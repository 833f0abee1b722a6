"""Every trial of a sweep as an Optuna study, under the sweep's own numbers."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from thawtune.search.scheduling import study
from thawtune.search.store.records import Goal, Trial, ranked
from thawtune.spaces.domain import Choice, Domain, Range
from thawtune.spaces.space import Space


class _Storage(optuna.storages.InMemoryStorage):
    """Among equal scores Optuna takes the earliest, and thawtune the one with the lowest loss."""

    winner = 0

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        best, winner = super().get_best_trial(study_id), self.get_trial(self.winner)
        return winner if winner.value == best.value else best


def _widened(domain: Domain, values: list[Any]) -> Domain:
    """A recipe's values may lie outside the space."""
    if isinstance(domain, Choice):
        return Choice(*dict.fromkeys([*domain.values, *values]))
    ends = [domain.min, domain.max, *(domain.exact(value) for value in values if value is not None)]
    return Range(min(ends), max(ends), domain.log and min(ends) > 0)


def whole_study(trials: Sequence[Trial], space: Space, goal: Goal) -> optuna.Study:
    domains = {
        key: _widened(domain, [trial.config[key] for trial in trials if key in trial.config])
        for key, domain in space.tuned.items()
    }
    whole, winners = study.new_study(goal, storage=(storage := _Storage())), ranked(trials)[:1]
    by_number = {trial.trial: trial for trial in trials}
    for number in range(max(by_number, default=-1) + 1):
        if (trial := by_number.get(number)) is None:  # it never got a worker, and still takes up its number
            whole.add_trial(optuna.trial.create_trial(state=TrialState.FAIL))
            continue
        frozen = study.frozen(trial, domains)
        if trial in winners:  # also if it was pruned or is still open: only a complete trial can be the best
            frozen.state, frozen.value, storage.winner = TrialState.COMPLETE, trial.best_value, number
        elif trial.is_open:
            frozen.state, frozen.datetime_complete = TrialState.RUNNING, None
        whole.add_trial(frozen)
    return whole
