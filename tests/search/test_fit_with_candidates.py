"""Fits of default candidates: the model before Ray starts, the early end, and what a finished fit keeps."""

import contextlib
import shutil
from pathlib import Path

import pytest
import torch
from samples import write_folder

import thawtune
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.strategies.fit.phases.winner_phase import WinnerPhase
from thawtune.spaces import fit_space
from thawtune.trainables.cluster import ray_start

pytestmark = pytest.mark.usefixtures("inline")
MODELS = ["test_resnet", "test_efficientnet", "test_convnext", "test_byobnet", "test_nfnet"]


@pytest.fixture(scope="module", autouse=True)
def _tiny_candidates():
    with pytest.MonkeyPatch.context() as patch:
        for name in MODELS:
            patch.setitem(fit_space.CANDIDATES, name, fit_space.Candidate((32,), 1, 1))
        yield


@pytest.fixture(scope="module")
def easy(tmp_path_factory):
    """Any probe gets all of these right, which leaves tuning nothing to gain."""
    root = tmp_path_factory.mktemp("easy")
    for seed, split in enumerate(("train", "val")):
        write_folder(root / split, 8, seed, tint=90)
    return root


def fit(data, out, models, **space):
    own = {"model": models, "weights": "none", "resources": {"cpus": 1, "gpus": 0}, "precision": "fp32"}
    return thawtune.fit(data, out, "1h", space=space, **own)


def test_a_model_can_be_exported_before_ray_starts(easy, tmp_path, monkeypatch, capsys):
    before_ray = []

    def connected(*arguments):
        before_ray.append(capsys.readouterr().out)
        thawtune.export(tmp_path / "run", tmp_path / "early")
        return contextlib.nullcontext()

    monkeypatch.setattr(ray_start, "connected", connected)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with monkeypatch.context() as patch:
            patch.setattr("thawtune.search.tune.tuner.run_tasks", lambda *arguments, **options: None)
            results = fit(easy, tmp_path / "run", MODELS[:2], probe=True)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert before_ray[0].index("Best after") < before_ray[0].index(f"candidates are {MODELS[0]}, {MODELS[1]}")
    score = results[0].best_value
    assert f"val_accuracy {score:.4f}. From now on, `thawtune export" in before_ray[0]
    assert thawtune.load_model(tmp_path / "early").evaluate(easy)["accuracy"] == score


def test_where_tuning_gains_nothing_it_ends_early_says_so_and_gives_an_estimate(easy, tmp_path):
    results = fit(easy, tmp_path, MODELS[:1], train_epochs=2)
    assert [trial.role for trial in results.trials] == ["probe", "recipe"]
    assert (results.state, results.best_trial.trial, results.refit.images) == ("finished", 0, 48)
    said = closing_text(results)
    assert "tuning gains nothing" in said and "The fit ended before" not in said
    assert results.verdict().estimate == pytest.approx((1.0, 1 - 3 / 24, 1.0))
    assert "expect accuracy 1.000 (95% interval 0.875 to 1.000)" in said


@pytest.fixture(scope="module")
def finished(easy, tmp_path_factory, inline):
    return fit(easy, tmp_path_factory.mktemp("finished"), MODELS, probe=True)


def stored_models(folder):
    return {
        info.name for info in thawtune.load(folder).record.models if Path(folder, info.weights_file).exists()
    }


def test_a_finished_fit_keeps_the_weights_of_its_best_trials_only(finished):
    kept = finished.kept_trials()
    assert len(finished.trials) == 5 and 3 <= len(kept) <= 4
    assert stored_models(finished.folder.location) == {finished[number].config["model"] for number in kept}
    assert all(finished.model(number).classes == finished.classes for number in kept)
    assert finished.verdict().estimate is not None


@pytest.mark.thorough
def test_a_fit_that_has_no_time_for_its_refit_keeps_no_more_than_a_finished_one(easy, finished, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WinnerPhase, "_has_time", lambda *arguments: False)
        stopped = fit(easy, tmp_path, MODELS, probe=True)
    assert stopped.owes_refit and stored_models(tmp_path) == stored_models(finished.folder.location)
    assert thawtune.resume(tmp_path, quiet=True).refit.images == finished.refit.images


def test_a_resume_brings_back_the_starting_weights_only_if_it_searches(finished, tmp_path):
    folder = shutil.copytree(finished.folder.location, tmp_path / "copy")
    assert thawtune.resume(folder, quiet=True).refit == finished.refit
    assert len(stored_models(folder)) < 5
    counts = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "thawtune.search.strategies.fit.strategy.keep_winners_only",
            lambda *arguments: counts.append(len(stored_models(folder))),
        )
        assert thawtune.resume(folder, time_budget="2h", quiet=True).state == "finished"
    assert counts == [5]


@pytest.mark.thorough
def test_a_resume_finishes_a_clean_up_that_a_kill_has_cut_short(easy, finished, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("thawtune.search.strategies.fit.strategy.keep_winners_only", lambda *arguments: None)
        assert len(fit(easy, tmp_path, MODELS, probe=True).kept_trials()) == 5
    assert len(thawtune.resume(tmp_path, quiet=True).kept_trials()) == len(finished.kept_trials())
    assert stored_models(tmp_path) == stored_models(finished.folder.location)
