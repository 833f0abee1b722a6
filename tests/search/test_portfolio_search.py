"""The default search of `run`, and a fit that tunes, with the real driver and Composer in this process."""

import json
import shutil

import pytest
import torch
from ray.tune.schedulers import ASHAScheduler
from samples import sweep_file, write_folder

import thawtune
from thawtune.cli import main
from thawtune.search.export.rerun_sweep import rerun_settings
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.strategies.fit import time_budget
from thawtune.search.strategies.fit.phases.refit import RefitWinner
from thawtune.search.strategies.fit.winner import WinnerChooser
from thawtune.spaces.errors import InputError
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree

pytestmark = pytest.mark.usefixtures("inline")
SMALL = {"model": "test_resnet", "weights": "none", "resources": {"cpus": 1, "gpus": 0}, "precision": "fp32"}


def sweep_of(images, **search):
    return SMALL | {
        "data": {"path": str(images), "image_size": 32},
        "epochs": 6,
        "search": {"trials": 8} | search,
    }


@pytest.fixture(scope="module")
def searched(images, tmp_path_factory, inline):
    return thawtune.run(sweep_of(images), tmp_path_factory.mktemp("portfolio"), quiet=True)


def test_it_runs_the_recipes_then_trunks_and_then_branches(searched):
    assert (searched.state, searched.sweep.search.algorithm) == ("finished", "portfolio")
    kinds = [(trial.role, trial.is_trunk, trial.branch is not None) for trial in searched]
    trunks, branches = [("searched", True, False)] * 6, [("searched", False, True)] * 2
    assert kinds == [("recipe", False, False)] * 4 + [("recipe", True, False)] + trunks + branches
    assert {trial.status for trial in searched} == {"completed", "pruned"}
    assert "mirror_lost" in searched[0].history[-1].metrics
    assert searched.epochs_reused == 2 * 4 and not searched.epochs_recomputed


def test_a_branch_is_one_plan_that_trains_again_exactly(searched, tmp_path):
    branch = searched.trials[-1]
    (again,) = thawtune.run(rerun_settings(searched, branch), tmp_path, quiet=True)
    assert [epoch.metrics for epoch in again.history] == [epoch.metrics for epoch in branch.history]


def test_the_best_config_goes_back_in_as_a_space_and_trains_the_winner_again(searched, images, tmp_path):
    settings = {key: value for key, value in SMALL.items() if key != "model"}
    space = thawtune.Space(**searched.best_config)
    sweep = thawtune.Sweep(data=images, space=space, search={"algorithm": "grid"}, **settings)
    (again,) = thawtune.run(sweep, tmp_path, quiet=True)
    winner = searched.best_trial
    assert [epoch.metrics for epoch in again.history[: winner.epochs]] == [
        epoch.metrics for epoch in winner.history
    ]


def test_the_views_read_it(searched):
    assert searched.study().best_trial.number == searched.best_trial.trial
    assert searched.best_config.keys() >= {"lr", "head_epoch", "batch_multiplier", "unfreeze_layer_step"}
    assert len(searched.verdict().contenders) == 6 and "best recipe" in closing_text(searched)


def test_a_kernel_probe_that_scores_higher_than_the_winner_is_named_and_not_chosen(images, tmp_path):
    settings = sweep_of(images, trials=1) | {"epochs": 1, "space": {"lr": 1e-6}}
    settings["search"] |= {"algorithm": "portfolio", "metric": "val_loss"}
    results = thawtune.run(settings, tmp_path, quiet=True)
    probe, winner = results[0], results.best_trial
    assert probe.recipe == "kernel probe" and probe.best_value < winner.best_value
    assert results.study().best_trial.number == winner.trial and "lr" in results.best_config
    assert f"scores {winner.best_value - probe.best_value:.4f} higher than the winner" in closing_text(
        results
    )


def test_a_branchs_page_names_its_trunk(searched, browser, tmp_path):
    trial = searched.trials[-1]
    browser.visit(f"file://{thawtune.report(searched, tmp_path / 'report.html')}#trial/{trial.trial}")
    assert f"It continues trial {trial.branch.trunk}" in browser.one("#branch").text
    assert browser.problems() == []


def test_a_plain_resume_changes_nothing_and_more_trials_go_on(searched, tmp_path, inline):
    folder = shutil.copytree(searched.folder.location, tmp_path / "copy")
    inline.clear()
    assert (thawtune.resume(folder, quiet=True).trials, inline) == (searched.trials, [])
    more = thawtune.resume(folder, trials=12, quiet=True)
    assert more.state == "finished" and 8 < sum(trial.role == "searched" for trial in more) <= 12
    with pytest.raises(InputError, match="scheduler: the portfolio search plans"):
        thawtune.resume(folder, scheduler=ASHAScheduler())


def test_plan_shows_the_first_recipe_with_the_pins(images, tmp_path, capsys):
    file = sweep_file(tmp_path, sweep_of(images))
    assert main(["plan", str(file), "--json", "--set", "space.head_epoch=4"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["algorithm"], shown["config"]["kept_depth"]) == ("portfolio", 0.75)
    assert [stage["head"] for stage in shown["stages"]] == [None] * 4 + ["stack"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"probe": True}}, "space.probe: the portfolio search has no probes"),
        ({"search": {"algorithm": "portfolio", "rungs": [1]}}, "search.rungs: the portfolio search plans"),
    ],
)
def test_what_it_cannot_do_is_refused(images, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        thawtune.run(sweep_of(images, algorithm="portfolio") | changes, tmp_path)


@pytest.fixture(scope="module")
def continued(tmp_path_factory, inline):
    """A fit whose tuned trial wins, and whose refit has time for three more epochs."""
    root = tmp_path_factory.mktemp("continued")
    write_folder(root / "images", 20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("thawtune.spaces.fit_space.EPOCHS_UNDER_A_BUDGET", 6)
        patch.setattr(WinnerChooser, "_beats", lambda self, trial, rival, **_: trial.role != "probe")
        patch.setattr(RefitWinner, "_continuation", lambda *_: time_budget.Continuation(None, 3))
        settings = SMALL | {"space": {"image_size": 32}, "search": {"trials": 1}}
        return thawtune.fit(root / "images", root / "run", "1h", quiet=True, **settings)


def test_a_refit_continues_the_winner_and_leaves_its_checkpoint_as_it_was(continued, tmp_path):
    winner, refit = continued.best_trial, continued.refit
    assert (refit.inherited, refit.epochs, refit.images) == (winner.epochs, 3, 60)
    state = read_tree(continued.folder.files, checkpoint_file(refit.checkpoint, "state"))
    assert state["progress"]["sample"] == winner.epochs * continued.record.images["train"] + 3 * 60
    validated, refitted = (continued.best_model(refit=on).state_dict() for on in (False, True))
    assert any(not torch.equal(validated[name], refitted[name]) for name in validated)
    assert "was refitted for 3 more epochs" in closing_text(continued)
    thawtune.export(continued, tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["origin"]["calibration"] is not None


def test_a_refit_that_has_time_to_spare_grows_and_cools_down_at_its_new_end(images, tmp_path, monkeypatch):
    """It is planned for 4 epochs. Its worker takes up the longer plan after the second."""
    monkeypatch.setattr("thawtune.spaces.fit_space.EPOCHS_UNDER_A_BUDGET", 7)
    monkeypatch.setattr(WinnerChooser, "_beats", lambda self, trial, rival, **_: trial.role != "probe")
    monkeypatch.setattr(RefitWinner, "_continuation", lambda *_: time_budget.Continuation(None, 4))
    settings = SMALL | {"space": {"image_size": 32}, "search": {"trials": 1}}
    results = thawtune.fit(images, tmp_path, "1h", quiet=True, **settings)
    refit = results.refit
    assert (refit.epochs, len(refit.checkpoints)) == (7, 7)
    state = read_tree(results.folder.files, checkpoint_file(refit.checkpoint, "state"))
    assert state["progress"]["sample"] == refit.inherited * results.record.images["train"] + 7 * refit.images


def test_the_page_of_a_fit_with_truncated_models_has_no_fault(continued, browser):
    browser.visit(f"file://{thawtune.report(continued)}")
    assert f"Tuned for {continued.best_trial.epochs + 3} epochs" in browser.one("#training").text
    assert browser.problems() == []
