"""Which of the searched keys mattered."""

from collections.abc import Sequence

import optuna
from optuna.trial import create_trial

from thawtune.search.scheduling import study
from thawtune.search.store.records import Goal, Trial
from thawtune.spaces.space import Space

MIN_TRIALS = 8


def scored_trials(trials: Sequence[Trial]) -> list[Trial]:
    return [t for t in trials if t.status in ("completed", "pruned") and t.role == "searched" and t.history]


def importances(trials: Sequence[Trial], space: Space, goal: Goal) -> dict[str, float]:
    """Optuna's PED-ANOVA on each trial's best score. Having no effect counts as one more value of a key."""
    trials = scored_trials(trials)
    if len(trials) < MIN_TRIALS or len({trial.best_value for trial in trials}) < 2:
        return {}
    distributions: dict[str, optuna.distributions.BaseDistribution] = {}
    for key, domain in space.tuned.items():
        values = {trial.tuned_config.get(key, "no effect") for trial in trials}
        if len(values) > 1 and "no effect" not in values:
            distributions[key] = study.distribution(domain)
        elif 1 < len(values) <= 20:
            distributions[key] = optuna.distributions.CategoricalDistribution(sorted(values, key=str))
    scored = study.new_study(goal)
    for trial in trials:
        params = {key: trial.tuned_config.get(key, "no effect") for key in distributions}
        scored.add_trial(create_trial(value=trial.best_value, params=params, distributions=distributions))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    return optuna.importance.get_param_importances(scored, evaluator=evaluator) if distributions else {}
