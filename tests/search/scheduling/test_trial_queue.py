import pytest
from samples import settings

import thawtune

pytestmark = pytest.mark.usefixtures("inline")
SPACE = {"lr": [0.01, 0.02, 0.03], "head_epoch": [None, 1], "batch_multiplier": [1, 2]}


@pytest.mark.parametrize("algorithm", ["optuna", "random", "grid"])
def test_the_configs_to_start_with_run_first_and_once(images, tmp_path, algorithm):
    first = [{"lr": 0.03, "head_epoch": None}, {"batch_multiplier": 2}, {"head_epoch": None, "lr": 0.03}]
    search = {"algorithm": algorithm, "trials": 1, "baselines": False, "start_with": first}
    thawtune.run(settings(images, SPACE, epochs=2, search=search), tmp_path, quiet=True)
    thawtune.resume(tmp_path, trials=3, quiet=True)
    trials = thawtune.resume(tmp_path, trials=20, quiet=True).trials
    assert trials[0].tuned_config == first[0]
    assert (trials[1].config["batch_multiplier"], trials[1].config["head_epoch"]) == (2, 1)
    assert len(trials) == len({str(trial.config) for trial in trials}) == 9


def test_a_resume_does_not_draw_the_left_out_keys_afresh(images, tmp_path):
    search = {"algorithm": "random", "trials": 1, "start_with": {"lr": 0.005}}
    space = {"lr": {"min": 1e-3, "max": 1e-2}, "weight_decay": {"min": 0.0, "max": 1.0}}
    thawtune.run(settings(images, space, epochs=1, search=search), tmp_path, quiet=True)
    trials = thawtune.resume(tmp_path, trials=3, quiet=True).trials
    assert [trial.trial for trial in trials if trial.config["lr"] == 0.005] == [3]  # after the recipes
