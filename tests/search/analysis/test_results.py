"""`Results` as a collection, its errors, and comparisons."""

import json
import shutil
from pathlib import Path

import pytest
from samples import settings, write_folder

import thawtune
from thawtune.cli import main

pytestmark = pytest.mark.usefixtures("inline")
RATES = {"lr": [1e-4, 2e-4, 0.003]}


@pytest.fixture(scope="module")
def results(images, tmp_path_factory, inline):
    return thawtune.run(settings(images, RATES, epochs=2), tmp_path_factory.mktemp("run"), quiet=True)


def test_it_has_a_length_and_goes_by_trial_numbers(results):
    assert (len(results), list(results), results[2].config["lr"]) == (3, results.trials, 0.003)
    for number in (3, -1, "0"):
        with pytest.raises(IndexError, match="The sweep has trials 0 to 2"):
            results[number]
    lines = repr(results).splitlines()
    assert len(lines) == 4 and f"trial {results.best_trial.trial}: " in lines[1]


def test_the_epochs_make_a_data_frame(results):
    curves = results.epoch_dataframe().pivot(index="trial", columns="epoch", values="val_accuracy")
    assert curves.to_numpy().tolist() == [trial.values for trial in results]


def test_each_kept_trial_has_its_model_and_a_dropped_one_names_those(images, tmp_path):
    values = settings(images, {"lr": [1e-4, 1e-3, 0.003, 0.01]}, epochs=1, budgets={"checkpoints": 0})
    results = thawtune.run(values, tmp_path, quiet=True)
    *kept, dropped = (trial.trial for trial in results.top(4))
    assert results.kept_trials() == kept
    for number in kept:
        loss = results.model(number).evaluate(images)["loss"]
        assert loss == pytest.approx(results[number].best.metrics["val_loss"], abs=1e-5)
    with pytest.raises(thawtune.SweepError, match=f"has kept those of trial {kept[0]}, {kept[1]}, {kept[2]}"):
        results.model(dropped)


def test_the_errors_are_the_models_own_most_confident_first(results, images, capsys):
    assert main(["errors", results.folder.location, "--trial", "0", "--json"]) == 0
    wrong = [p for p in results.model(0).predict(images / "val") if p["label"] != Path(p["path"]).parent.name]
    wrong.sort(key=lambda prediction: -prediction["probability"])
    errors = json.loads(capsys.readouterr().out)
    assert [(e["path"], e["predicted"]) for e in errors] == [(p["path"], p["label"]) for p in wrong] != []
    assert [e["probability"] for e in errors] == pytest.approx([p["probability"] for p in wrong], abs=1e-5)
    assert all(e["label"] == Path(e["path"]).parent.name for e in errors)
    assert main(["errors", results.folder.location]) == 0
    assert f"is wrong on {round(18 * (1 - results.best_trial.best_value))} of 18" in capsys.readouterr().out


def test_runs_are_paired_on_the_images_that_they_share_even_when_those_are_gone(
    results, images, tmp_path, capsys
):
    root = shutil.copytree(images, tmp_path / "images")
    (root / "val/blue/000.png").unlink()
    (root / "val/blue/001.png").rename(root / "val/red/relabelled.png")
    (root / "val/green/000.png").rename(root / "val/green/renamed.png")
    other = thawtune.run(
        settings(root, {"probe": True}, data={"image_size": 24}), tmp_path / "other", quiet=True
    )
    apart = thawtune.run(
        settings(write_folder(tmp_path / "new", 5, 9), epochs=1), tmp_path / "apart", quiet=True
    )
    shutil.rmtree(root)

    def mistakes(run):
        names = ("blue/000.png", "blue/001.png", "relabelled.png")
        return sum(not error["path"].endswith(names) for error in run.errors())

    values = thawtune.compare(results, other, apart)
    (pair,) = values["pairs"]
    assert (pair["run"], pair["against"], pair["images"]) == (1, 0, 16)
    assert (
        pair["difference"] == pytest.approx((mistakes(results) - mistakes(other)) / 16) and pair["margin"] > 0
    )
    assert [run["value"] for run in values["runs"]] == [
        r.best_trial.best_value for r in (results, other, apart)
    ]
    assert thawtune.compare([results, results])["pairs"][0]["margin"] == 0
    assert main(["compare", *(run.folder.location for run in (results, other, apart))]) == 0
    printed = capsys.readouterr().out
    assert "on 16 shared validation images" in printed and printed.count("not known to share") == 2
    assert main(["compare", results.folder.location]) == 2
