"""What a finished sweep says is what it means."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from samples import settings, write_folder
from scenes import altered, meaningless, save, scene

import thawtune
from thawtune import api
from thawtune.cli import main
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.lease import Lease
from thawtune.search.store.records import Summary

pytestmark = pytest.mark.usefixtures("inline")
RECIPES_WIN = {
    "lr": [1e-9, 2e-9],
    "head_epoch": [None, 1],
    "head_mode": ["replace", "stack"],
    "image_size": [None, 24],
}


def test_the_best_config_has_every_swept_key_when_a_recipe_wins(images, tmp_path, capsys):
    values = settings(images, RECIPES_WIN, search={"algorithm": "random", "trials": 2})
    results = thawtune.run(values, tmp_path, quiet=True)
    assert results.best_trial.role == "recipe" and results.best_config.keys() >= RECIPES_WIN.keys()
    assert results.best_config["image_size"] == 16
    assert results.best_searched == next(trial for trial in results.top(9) if trial.recipe is None)
    assert main(["best", str(tmp_path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["config"] == results.best_config
    assert printed["best_searched"]["config"]["lr"] in RECIPES_WIN["lr"]


def test_the_best_config_with_a_key_of_the_users_goes_back_in(images, tmp_path):
    values = settings(images, {"lr": [0.01, 0.02], "custom": {"width": [8, 12]}}, epochs=2)
    results = thawtune.run(values, tmp_path / "first", quiet=True)
    (again,) = thawtune.run(values | {"space": results.best_config}, tmp_path / "again", quiet=True)
    assert again.config == results.best_trial.config
    assert again.history[-1].metrics == results.best_trial.history[-1].metrics


def test_best_marks_the_searched_keys_and_leaves_out_those_without_an_effect(images, tmp_path, capsys):
    space = {"lr": [0.01, 0.02], "head_mode": ["stack", "replace"], "momentum": 0.5}
    thawtune.run(settings(images, space, epochs=1), tmp_path, quiet=True)
    assert main(["best", str(tmp_path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    marks = {row[0].rstrip(":"): row[2:] for row in rows}
    assert (marks["lr"], marks["batch_size"]) == (["searched"], [])
    assert marks.keys().isdisjoint({"head_mode", "momentum"})


def test_a_space_without_a_rate_gets_the_recipes_rates_for_each_backbone(images, tmp_path):
    weights = tmp_path / "vit.pt"
    space = {"unfreeze_from_epoch": [-1, 0], "unfreeze_layers_max": 1}
    values = settings(images, model="test_vit", epochs=1) | {"space": space}
    torch.save(timm.create_model("test_vit").state_dict(), weights)
    results = thawtune.run(values | {"weights": str(weights)}, tmp_path / "run", quiet=True)
    assert sorted(trial.config["lr"] for trial in results.trials) == [4e-5, 2e-3]
    assert sorted(trial.history[0].lr for trial in results.trials) == pytest.approx([2e-5, 1e-3])


def test_a_rate_to_start_with_stands_where_the_space_has_none(images, tmp_path):
    search = {"algorithm": "random", "baselines": False, "start_with": [{"lr": 0.123}], "trials": 1}
    values = settings(images, epochs=1, search=search) | {"space": {"batch_size": [8, 16]}}
    assert thawtune.run(values, tmp_path, quiet=True).best_config["lr"] == 0.123


def test_a_winner_that_does_not_beat_one_constant_answer_is_called_so(tmp_path, capsys):
    skewed = write_folder(tmp_path / "images", (100, 5), classes=("daisy", "rose"), tint=0)
    results = thawtune.run(settings(skewed, epochs=1), tmp_path / "run", quiet=True)
    assert (results.baseline().answer, results.baseline().value) == ("daisy", 20 / 21)
    for text in (closing_text(results), thawtune.export(results, tmp_path / "model")):
        assert "Always answering 'daisy' scores 0.9524 in val_accuracy. This model does not beat that" in text
    assert "does not clearly beat" in (tmp_path / "model/README.md").read_text()


def test_a_winner_that_has_learnt_gets_the_baseline_without_a_warning(tmp_path):
    values = settings(write_folder(tmp_path / "images", 30, tint=55), {"probe": True}, model="tiny:colours")
    text = closing_text(thawtune.run(values, tmp_path / "run", quiet=True))
    assert "scores 0.3333 in val_accuracy." in text and "does not beat" not in text


@pytest.mark.parametrize(
    ("counts", "is_skewed"), [((31, 30), False), ((9, 7, 7, 7, 7, 3), False), ((30, 5, 5), True)]
)
def test_classes_are_called_skewed_only_where_one_of_them_dominates(tmp_path, counts, is_skewed):
    root = write_folder(tmp_path, counts, classes="abcdef"[: len(counts)])
    assert any("skewed" in warning for warning in prepare(*api.resolve(settings(root))).warnings) == is_skewed


def test_a_running_sweep_says_that_its_best_may_change(images, tmp_path, capsys):
    results = thawtune.run(settings(images, epochs=1), tmp_path / "run", quiet=True)
    with Lease(results.folder.files):
        results.folder.write_views(Summary(state="running", trials=results.trials))
        for command in (["status"], ["best"], ["export", "--to", str(tmp_path / "model")]):
            assert main([*command, str(tmp_path / "run")]) == 0 and "still running" in capsys.readouterr().out


def test_arbitrary_labels_on_altered_copies_score_near_chance_and_one_note_says_why(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for photo in range(60):
        for copy in range(3):
            save(
                altered(scene(photo, (80, 80)), rng),
                tmp_path / "images" / "ab"[photo % 2] / f"{meaningless(photo, copy)}.jpg",
            )
    values = settings(tmp_path / "images", {"probe": True}, model="tiny:wide")
    results = thawtune.run(values, tmp_path / "run")
    assert not results.baseline().is_beaten
    assert "".join(capsys.readouterr()).count("180 near-identical pictures (60 groups") == 1
    assert "The notes above on the split" in closing_text(results)


@pytest.fixture
def stopped(tmp_path):
    data = write_folder(tmp_path / "images", 10)
    values = settings(data, {"lr": [0.01, 0.02]}, epochs=1, search={"trials": 1})
    return data, thawtune.run(values, tmp_path / "run", quiet=True).folder.location


def test_a_resume_names_the_files_that_have_changed(stopped):
    data, run = stopped
    (data / "red/001.png").unlink()
    save(scene(0), data / "blue/002.png")
    save(scene(1), data / "green/new.png")
    with pytest.raises(thawtune.InputError) as raised:
        thawtune.resume(run)
    assert "1 added (green/new.png); 1 removed (red/001.png); 1 changed (blue/002.png)" in str(raised.value)


def test_a_resume_points_to_data_where_the_folder_is_gone_and_keeps_its_split_under_new_names(stopped):
    data, run = stopped
    before = thawtune.load(run).best_trial.best.metrics
    moved = shutil.move(data, data.with_name("moved"))
    (moved / "red/000.png").rename(moved / "red/last.png")
    with pytest.raises(thawtune.InputError, match=r"images is gone\. .* --data PATH"):
        thawtune.resume(run)
    results = thawtune.resume(run, trials=2, data=moved, quiet=True)
    assert (len(results.trials), results.trials[0].best.metrics) == (2, before)
