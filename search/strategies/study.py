"""Translates spaces and trials for Optuna."""

import datetime
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Goal, Trial
from thawtune.spaces.config import Value
from thawtune.spaces.domain import Choice, Domain, Range
from thawtune.spaces.space import Space

# A diverged trial counts as pruned at NaN, the worst there is. Failed, it would not warn the sampler off.
_STATES = {"completed": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "diverged": TrialState.PRUNED}
_STARTUP_TRIALS = 4


def new_study(goal: Goal, **settings: Any) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize" if goal.maximise else "minimize", **settings)


def distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if domain.whole:
        return IntDistribution(int(domain.min), int(domain.max), log=domain.log)
    return FloatDistribution(domain.min, domain.max, log=domain.log)


def ask_value(asked: optuna.Trial, key: str, domain: Domain) -> Value:
    if isinstance(domain, Choice):
        return asked.suggest_categorical(key, domain.values)
    if domain.whole:
        return asked.suggest_int(key, int(domain.min), int(domain.max), log=domain.log)
    return asked.suggest_float(key, domain.min, domain.max, log=domain.log)


def _inside(config: Mapping[str, Value], domains: Mapping[str, Domain]) -> dict[str, Value]:
    return {key: value for key, value in config.items() if key in domains and domains[key].holds(value)}


def frozen_trial(trial: Trial, domains: Mapping[str, Domain]) -> FrozenTrial:
    """Translate a trial that has ended for Optuna, with those of its keys that lie in `domains`."""
    params = _inside(trial.config, domains)
    state = _STATES.get(trial.status, TrialState.FAIL)
    told = optuna.trial.create_trial(
        state=state,
        value=trial.best_value if trial.status in ("completed", "pruned") else None,
        params=params,
        distributions={key: distribution(domains[key]) for key in params},
        intermediate_values={0: math.nan} if trial.status == "diverged" else dict(enumerate(trial.values)),
        user_attrs={name: getattr(trial, name) for name in ("trial", "status", "reason", "recipe")},
    )
    if trial.history:
        end = trial.history[-1].finished_at
        told.datetime_start = datetime.datetime.fromtimestamp(end - trial.seconds)
        told.datetime_complete = datetime.datetime.fromtimestamp(end)
    return told


def proposals(
    ranking: Sequence[Mapping[str, Value]], space: Space, rng: random.Random
) -> Iterator[dict[str, Value]]:
    """Yield what TPE proposes for each key of the space, given some configs with the best first."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=rng.getrandbits(31), n_startup_trials=_STARTUP_TRIALS)
    study = optuna.create_study(direction="minimize", sampler=sampler)
    for place, config in enumerate(ranking):
        params = _inside(config, space.tuned)
        distributions = {key: distribution(space.domains[key]) for key in params}
        study.add_trial(optuna.trial.create_trial(value=place, params=params, distributions=distributions))
    while True:
        asked = study.ask()
        yield {key: ask_value(asked, key, domain) for key, domain in space.domains.items()}


class WinnerStorage(optuna.storages.InMemoryStorage):
    """Among equal scores Optuna takes the earliest, and thawtune the one with the lowest loss."""

    winner = 0

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        best = super().get_best_trial(study_id)
        winner = self.get_trial(self.winner)
        return winner if winner.value == best.value else best


def _widened(domain: Domain, values: list[Any]) -> Domain:
    """Widen a domain to hold these values. A recipe's values may lie outside the space."""
    if isinstance(domain, Choice):
        return Choice(*dict.fromkeys([*domain.values, *values]))
    ends = [domain.min, domain.max, *(domain.exact(value) for value in values if value is not None)]
    return Range(min(ends), max(ends), domain.log and min(ends) > 0)


def whole_study(
    trials: Sequence[Trial],
    space: Space,
    goal: Goal,
    storage: WinnerStorage | None = None,
    name: str | None = None,
) -> optuna.Study:
    """Return a study of every trial, under the sweep's own numbers."""
    storage = storage or WinnerStorage()
    domains = {
        key: _widened(domain, [trial.config[key] for trial in trials if key in trial.config])
        for key, domain in space.tuned.items()
    }
    whole = new_study(goal, storage=storage, study_name=name)
    winners = ranked(trials)[:1]
    by_number = {trial.trial: trial for trial in trials}
    for number in range(max(by_number, default=-1) + 1):
        if (trial := by_number.get(number)) is None:  # it never got a worker, and still takes up its number
            whole.add_trial(optuna.trial.create_trial(state=TrialState.FAIL))
            continue
        told = frozen_trial(trial, domains)
        if trial in winners:  # also if it was pruned or is still open: only a complete trial can be the best
            told.state = TrialState.COMPLETE
            told.value = trial.best_value
            storage.winner = number
        elif trial.is_for_comparison and trial.status == "completed":
            told.state = TrialState.PRUNED  # so that it is not the study's best trial
        elif trial.is_open:
            told.state = TrialState.RUNNING
            told.datetime_complete = None
        whole.add_trial(told)
    return whole
