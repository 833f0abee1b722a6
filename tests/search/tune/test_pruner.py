from types import SimpleNamespace

import pytest

from thawtune import Pruner


@pytest.mark.parametrize(
    ("metric", "own_mode", "tuners_mode", "kept"),
    [
        ("val_loss", "auto", None, "lower"),
        ("val_error_rate", "auto", None, "lower"),
        ("val_accuracy", "auto", None, "higher"),
        ("distance", "auto", "min", "lower"),
        ("errors_caught", "max", None, "higher"),
    ],
)
def test_a_pruner_keeps_the_trials_that_are_better_by_its_metric(metric, own_mode, tuners_mode, kept):
    def decision(name, value):
        return pruner.on_trial_result(
            None, SimpleNamespace(trial_id=name), {metric: value, "training_iteration": 1}
        )

    pruner = Pruner(9, metric, **{} if own_mode == "auto" else {"mode": own_mode})
    pruner.set_search_properties(metric, tuners_mode)
    decisions = {
        name: decision(name, value) for name, value in {"first": 0.5, "lower": 0.1, "higher": 0.9}.items()
    }
    assert [name for name in ("lower", "higher") if decisions[name] == "CONTINUE"] == [kept]
