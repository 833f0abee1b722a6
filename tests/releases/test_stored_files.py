"""What earlier releases stored opens whole."""

import json
import os
import shutil
from pathlib import Path
from unittest.mock import ANY

import pytest
import torch
from samples import curves

import thawtune
from thawtune.cli import main

pytestmark = pytest.mark.usefixtures("inline", "in_a_copy")
RELEASE = Path(__file__).with_name("0.1.2")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def assert_predicts_as_released(model, unknown=ANY):
    assert model.predict("images/val") == [
        expected | {"probability": pytest.approx(expected["probability"], abs=1e-5), "unknown": unknown}
        for expected in EXPECTED["predictions"]
    ]


@pytest.mark.parametrize("command", ["status", "best"])
def test_a_finished_sweep_reads_as_it_did(command, capsys):
    assert main([command, "finished", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    if command == "best":  # which has gained the swept keys that had no effect
        printed["config"] = {key: printed["config"][key] for key in EXPECTED["best"]["config"]}
    else:  # whose trials have gained their role
        assert {trial.pop("role") for trial in printed["trials"]} == {"recipe", "searched"}
    assert {key: printed[key] for key in EXPECTED[command]} == EXPECTED[command]


def test_a_finished_sweep_gives_its_verdict_report_and_model():
    results = thawtune.load("finished")
    on_validation, on_test = EXPECTED["verdict"]
    on_test = on_test.replace("the best recipe", "the recipe that was best on validation")
    assert results.verdict().sentences[:2] == [on_validation, on_test]
    assert f"{EXPECTED['best']['value']:.4f}" in Path(thawtune.report(results)).read_text()
    assert_predicts_as_released(results.best_model())


def test_a_finished_sweep_exports_again():
    thawtune.export("finished", "again")
    assert_predicts_as_released(thawtune.load_model("again", trust_code=True))
    assert "The soup took" in thawtune.export("finished", "soup", soup=True)


def test_a_finished_sweep_extends_and_keeps_its_trials():
    before = thawtune.load("finished").trials
    after = thawtune.resume("finished", trials=6, quiet=True).trials
    assert (after[:7], [trial.trial for trial in after[7:]]) == (before, [7, 8])
    assert {trial.status for trial in after[7:]} <= {"completed", "pruned"}


def test_an_interrupted_sweep_goes_on_from_its_checkpoint_as_that_release_would_have():
    (before,) = thawtune.load("interrupted").trials
    assert (before.status, before.epochs) == ("interrupted", 2)
    results = thawtune.resume("interrupted", quiet=True)
    assert results.trials[0].history[:2] == before.history
    assert (results.state, results.epochs_trained, results.epochs_recomputed) == ("finished", 8, 0)
    for trial, expected in zip(results.trials, EXPECTED["uninterrupted"], strict=True):
        for epoch, values in zip(trial.history, expected, strict=True):
            # Another CPU rounds otherwise.
            assert epoch.metrics | {"train_loss": epoch.train_loss} == pytest.approx(values, abs=2e-3)


def test_a_stored_dataset_trains_on_without_its_source():
    shutil.rmtree("images")
    results = thawtune.resume("from_dataset", trials=2, quiet=True)
    assert [(trial.config["lr"], trial.status) for trial in results.trials] == [
        (0.01, "completed"),
        (0.02, "completed"),
    ]


def test_an_export_predicts_and_its_sweep_file_trains_the_winner_again():
    assert_predicts_as_released(thawtune.load_model("export", trust_code=True), unknown=None)
    moved = ["--set", "data.path=../images", "--set", "modules=.."]
    assert main(["run", "export/sweep.yaml", "--out", "again", "--quiet", *moved]) == 0
    winner = thawtune.load("finished").best_trial
    again = thawtune.load("again").best_trial.history[winner.best_epoch]
    assert again.metrics == pytest.approx(winner.best.metrics, abs=2e-3)


def test_a_pack_holds_the_images_that_it_was_made_of():
    def scored(path):
        values = {
            "data": {"path": path, "image_size": 16},
            "model": "small:network",
            "epochs": 1,
            "space": {"unfreeze_layers_initial": 0},  # nothing trains, since a pack has an order of its own
            "search": {"algorithm": "grid"},
        }
        results = thawtune.run(values, f"from_{path}", quiet=True)
        return results.classes, results.record.images, curves(results), results.best_trial.test

    assert scored("pack") == scored("images")


def test_a_saved_checkpoint_loads():
    import small

    model = small.Network(3)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    assert thawtune.load_checkpoint("checkpoint.safetensors", model, optimizer) == {"epoch": 1}
    momentum = optimizer.state[model.fc.bias]["momentum_buffer"]
    assert {"fc.bias": model.fc.bias.tolist(), "momentum": momentum.tolist()} == EXPECTED["checkpoint"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "state"), [("finished", "finished"), ("interrupted", "dead"), ("from_dataset", "finished")]
)
def test_the_page_shows_it_with_its_images(name, state, browser):
    results = thawtune.load(name)
    browser.visit(f"file://{thawtune.report(results)}")
    assert browser.one("#state").text == state and browser.problems() == []
    assert len(browser.texts("#leaderboard tbody tr")) == len(results.trials)
    wrong = (1 - results.best_trial.best.metrics["val_accuracy"]) * results.record.images["val"]
    assert len(browser.texts("#confusions figure")) == round(wrong)
    assert browser.texts("#export") == [f"thawtune export {name} --to model"]
    assert 0 < results.seconds <= sum(trial.seconds for trial in results.trials) + 1e-3


def test_its_sweeps_list_their_errors_and_compare_and_its_export_evaluates():
    results = thawtune.load("finished")
    wrong = {p["path"] for p in EXPECTED["predictions"] if p["label"] != Path(p["path"]).parent.name}
    assert {os.path.relpath(error["path"]) for error in results.errors()} == wrong
    assert thawtune.compare("finished", "interrupted")["pairs"][0]["images"] == 12
    assert (
        thawtune.load_model("export", trust_code=True).evaluate("images")["accuracy"] == 1 - len(wrong) / 12
    )
    assert "not calibrated" in thawtune.export(results, "again")
