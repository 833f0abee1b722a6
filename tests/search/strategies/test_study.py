import optuna
import pytest
from optuna import visualization
from records import GOAL, trial_with
from samples import settings

import thawtune
from thawtune.search.strategies.study import whole_study


@pytest.mark.thorough
@pytest.mark.usefixtures("inline")
def test_a_study_has_every_trial_and_optuna_plots_it(images, tmp_path):
    space = {
        "lr": {"min": 0.02, "max": 0.1, "log": True},
        "warmup_epochs": {"min": 0.1, "max": 1.0, "log": True},
        "head_epoch": {"min": 1, "max": 2},
        "unfreeze_from_epoch": [0, 1],
    }
    search = {"algorithm": "optuna", "pruner": "asha", "rungs": 1, "trials": 8, "metric": "loss"}
    results = thawtune.run(settings(images, space, search=search), tmp_path, quiet=True)
    study, states = results.study(), {"completed": "COMPLETE", "pruned": "PRUNED"}
    assert {trial.status for trial in results.trials} == set(states)
    for ours, theirs in zip(results.trials, study.trials, strict=True):
        assert (theirs.number, theirs.value, theirs.user_attrs["recipe"]) == (
            ours.trial,
            ours.best_value,
            ours.recipe,
        )
        assert theirs.params == {key: ours.config[key] for key in space if ours.config.get(key) is not None}
        assert list(theirs.intermediate_values.values()) == ours.values
        assert theirs.state.name == states[ours.status] or ours is results.best_trial
    assert study.best_trial.number == results.best_trial.trial
    plots = "optimization_history intermediate_values parallel_coordinate slice contour rank edf timeline"
    for name in (*plots.split(), "param_importances"):
        assert getattr(visualization, f"plot_{name}")(study).data, name


@pytest.mark.parametrize("status", ["completed", "pruned", "interrupted"])
def test_the_best_trial_is_ours_through_gaps_ties_and_open_trials(status):
    tied = trial_with(3, [0.9], status)
    winner = tied.changed(
        history=[tied.best.model_copy(update={"metrics": tied.best.metrics | {"val_loss": 0.5}})]
    )
    others = [trial_with(0, [0.9]), trial_with(1, [1.0], "diverged"), trial_with(4, [0.1], "running")]
    study = whole_study([*others, winner], thawtune.Space(), GOAL)
    assert (study.best_trial.number, study.best_value) == (3, 0.9)
    assert [trial.state.name for trial in study.trials] == [
        "COMPLETE",
        "PRUNED",
        "FAIL",
        "COMPLETE",
        "RUNNING",
    ]


def test_a_sweep_without_trials_has_an_empty_study():
    study = whole_study([], thawtune.Space(lr=[0.1, 0.2]), GOAL)
    assert isinstance(study, optuna.Study) and study.trials == []
