"""Translates spaces and trials for Optuna."""

import datetime
import math
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from thawtune.search.store.records import Goal, Trial
from thawtune.spaces.config import Value
from thawtune.spaces.domain import Choice, Domain

# A diverged trial counts as pruned at NaN, the worst there is. Failed, it would not warn the sampler off.
_STATES = {"completed": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "diverged": TrialState.PRUNED}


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


def frozen(trial: Trial, domains: Mapping[str, Domain]) -> FrozenTrial:
    """A trial that has ended, with those of its keys that lie in `domains`."""
    params = {
        key: value for key, value in trial.config.items() if key in domains and domains[key].holds(value)
    }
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
