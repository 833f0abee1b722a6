import pytest
from samples import settings

import thawtune
from thawtune.search.setup import prepared_sweep
from thawtune.spaces import grid

pytestmark = pytest.mark.usefixtures("inline")
SPACE = {"lr": [0.01, 0.02, 0.03], "head_epoch": [None, 1], "batch_multiplier": [1, 2]}


@pytest.mark.matrix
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


def test_a_large_grid_compiles_only_its_first_batch_before_it_starts(images, tmp_path, monkeypatch):
    compiled, plan_for = [], prepared_sweep.plan_for
    monkeypatch.setattr(prepared_sweep, "plan_for", lambda *given: compiled.append(1) or plan_for(*given))
    space = {"lr": [n / 1e4 for n in range(1, 1001)], "weight_decay": [n / 100 for n in range(100)]}
    results = thawtune.run(settings(images, space, epochs=1, search={"trials": 2}), tmp_path, quiet=True)
    assert (len(results.trials), len(compiled)) == (2, grid.BATCH)


def test_a_grid_of_several_batches_tries_each_plan_once(images, tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "BATCH", 2)
    thawtune.run(settings(images, SPACE, epochs=2, search={"trials": 3}), tmp_path, quiet=True)
    results = thawtune.resume(tmp_path, trials=20, quiet=True)
    assert (len(results.trials), len({str(trial.config) for trial in results.trials}), results.state) == (
        9,
        9,
        "finished",
    )
