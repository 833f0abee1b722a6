"""Whole fits with the real driver and Composer, in this process. A count of trials ends them, not a clock."""

import io
import json
import shutil
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import pandas
import pytest
import tiny
import torch
from PIL import Image
from samples import wait_for, write_folder
from scenes import scene, write_strips

import thawtune
from thawtune import api
from thawtune.cli import main
from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.fit.preparation import prepare_fit
from thawtune.spaces import fit_space
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.sources.datasets import stored_listing

pytestmark = pytest.mark.usefixtures("inline")
TINY = {
    "model": ["tiny:network", "tiny:wide"],
    "modules": tiny.__file__.rpartition("/")[0],
    "space": {"image_size": [16, 24], "train_epochs": 3},
    "search": {"trials": 2},
    "resources": {"cpus": 1, "gpus": 0},
    "precision": "fp32",
}


def fit(data, out, time_budget="1h", **changes):
    return thawtune.fit(data, out, time_budget, quiet=True, **TINY | changes)


def accuracy(model, folder):
    right = [p["label"] == Path(p["path"]).parent.name for p in model.predict(folder)]
    return sum(right) / len(right)


def same_weights(first, second):
    return all(
        torch.equal(a, b)
        for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


@pytest.fixture(scope="module")
def data(images, tmp_path_factory):
    root = shutil.copytree(images, tmp_path_factory.mktemp("fit") / "images")
    write_folder(root / "test", 9, seed=2)
    return root


@pytest.fixture(scope="module")
def fitted(data, inline):
    return fit(data, data.parent / "run")


def test_it_probes_tunes_searches_and_refits(fitted):
    assert (fitted.state, fitted.trials[0].role) == ("finished", "probe")
    assert [sum(t.role == role for t in fitted.trials) for role in ("probe", "searched")] == [4, 2]
    assert {t.config["train_epochs"] for t in fitted.trials if t.role != "probe"} == {3}
    assert (fitted.refit.trial, fitted.refit.images) == (fitted.best_trial.trial, 33 + 18)
    assert not same_weights(fitted.best_model(), fitted.best_model(refit=False))
    assert {c.name for c in fitted.verdict().contenders} == {
        "best probe",
        "tuned recipe",
        "searched schedule",
    }


def test_the_refit_alone_is_tested_and_its_export_borrows_no_score(fitted, data, tmp_path):
    assert not any(trial.test for trial in fitted.trials)
    assert "no validation score" in thawtune.export(fitted, tmp_path / "refit")
    assert json.loads((tmp_path / "refit/model.json").read_text())["origin"]["value"] is None
    assert (
        accuracy(thawtune.load_model(tmp_path / "refit", trust_code=True), data / "test")
        == fitted.refit.test["test_accuracy"]
    )
    thawtune.export(fitted, tmp_path / "winner", refit=False)
    assert (
        accuracy(thawtune.load_model(tmp_path / "winner", trust_code=True), data / "val")
        == fitted.best_trial.best_value
    )


def test_the_saved_plan_trains_the_winner_again(fitted, tmp_path):
    again = thawtune.run(fitted.folder.files / "sweep.yaml", tmp_path, quiet=True)
    losses = [[epoch.metrics["val_loss"] for epoch in r.best_trial.history] for r in (again, fitted)]
    assert losses[0][: len(losses[1])] == pytest.approx(losses[1], abs=1e-3)


def test_the_views_read_it(fitted, capsys):
    assert main(["status", fitted.folder.location, "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    assert (status["trials"][0]["role"], status["refit"]["test"]) == ("probe", fitted.refit.test)
    assert fitted.study().best_trial.number == fitted.best_trial.trial


def test_its_page_has_the_phases_the_scouting_and_the_latencies(fitted, browser):
    browser.visit(f"file://{thawtune.report(fitted)}")
    assert browser.texts("#phases b") == ["Scout", "Tune recipes", "Search", "Refit", "Test"]
    assert browser.texts("#phases .state") == ["done"] * 5
    assert f"test_accuracy {fitted.refit.test['test_accuracy']:.4f}" in browser.one("#phases").text
    assert browser.texts("#model dd")[0] == f"{fitted.refit.test['test_accuracy']:.4f}"
    assert f"refitted on {fitted.refit.images} training and validation images" in browser.one("#model").text
    assert f"Its kernel head is {fitted.refit.kernel_head}." in browser.one("#training").text
    rows = zip(*(browser.texts(f"#scouting td:nth-child({place})") for place in (1, 2, 3)), strict=True)
    probes = [trial for trial in fitted.trials if trial.role == "probe"]
    assert set(rows) == {
        (t.config["model"], str(t.config["image_size"]), f"{t.best_value:.4f}") for t in probes
    }
    latencies = sorted(1000 * info.latency for info in fitted.record.models)
    browser.scroll_to("#latency-chart")
    drawn = wait_for(lambda: browser.traces("latency-chart"), seconds=10)[1]["x"]
    assert sorted(set(drawn)) == pytest.approx(latencies) and browser.problems() == []


def test_a_plain_resume_changes_nothing_and_one_with_more_goes_on(fitted, tmp_path, inline):
    folder = shutil.copytree(fitted.folder.location, tmp_path / "copy")
    inline.clear()
    assert (thawtune.resume(folder, quiet=True).refit, inline) == (fitted.refit, [])
    more = thawtune.resume(folder, trials=5, time_budget="2h", quiet=True)
    assert [t.history for t in more.trials[: len(fitted.trials)]] == [t.history for t in fitted.trials]
    assert len(more.trials) >= len(fitted.trials) + 3
    assert more.refit.trial == more.best_trial.trial and more.refit.test


def test_a_lost_refit_is_made_again(fitted, tmp_path):
    folder = shutil.copytree(fitted.folder.location, tmp_path / "copy")
    for path in (folder / "checkpoints").glob(f"{fitted.refit.checkpoint}.*"):
        path.unlink()
    assert same_weights(thawtune.resume(folder, quiet=True).best_model(), fitted.best_model())


def test_an_interrupted_refit_goes_on_without_more_search(data, tmp_path, monkeypatch, inline):
    received = Coordinator.received

    def interrupting(self, task, outcome):
        goes_on = received(self, task, outcome)
        if task.purpose == "refit":
            raise KeyboardInterrupt
        return goes_on

    # This model leaves a probe nothing to learn from, so a tuned trial wins.
    changes = {
        "model": "tiny:blind",
        "space": {"image_size": 16, "train_epochs": 8, "lr": 0.05, "batch_size": 8},
    }
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Coordinator, "received", interrupting)
        fit(data, tmp_path, **changes)
    before = thawtune.load(tmp_path)
    assert before.refit is None and before.best_trial.role != "probe"
    assert "refit on the training and validation images has not run yet" in closing_text(before)
    inline.clear()
    paces = []
    monkeypatch.setattr(RunFolder, "write_pace", lambda self, pace: paces.append(pace))
    after = thawtune.resume(tmp_path, quiet=True)
    # The time left is that of the last steps, not the budget's hour over again.
    assert 0 < paces[0].left < 60 and paces[-1].left == 0
    assert after.trials == before.trials and len(inline) == after.refit.epochs - 1 + 1  # and the test split
    said = thawtune.export(after, tmp_path.with_name("tuned refit"))
    assert "validation images before the refit" in said and "has not run yet" not in said


def test_without_a_refit_the_winner_is_tested(data, tmp_path):
    results = fit(data, tmp_path, refit=False, space={"image_size": 16, "probe": True})
    assert (results.refit, results.state, {t.role for t in results.trials}) == (None, "finished", {"probe"})
    assert [t for t in results.trials if t.test] == [results.best_trial]
    assert results.best_trial.test["test_accuracy"] == accuracy(results.best_model(), data / "test")


def test_too_little_time_gives_a_probe_and_a_resume_finishes_it(data, tmp_path, capsys):
    results = fit(data, tmp_path, "1ms")
    assert ([t.role for t in results.trials], results.state, results.refit) == (["probe"], "stopped", None)
    assert "No time is left to refit" in capsys.readouterr().err
    for command in (["status"], ["best"], ["export", "--to", str(tmp_path.with_name("early"))]):
        assert main([*command, str(tmp_path)]) == 0 and "has not run yet" in capsys.readouterr().out
    results = thawtune.resume(tmp_path, quiet=True)
    assert (len(results.trials), results.state) == (1, "finished") and results.refit.test


def test_set_pins_keys_and_without_a_budget_it_says_what_it_took(data, tmp_path, capsys):
    pins = ["model=tiny:network", f"modules={TINY['modules']}", "data.image_size=20", "data.augment=standard"]
    pins += ["epochs=2", "space.lr=0.003", "space.batch_size=[5, 7]", "search.trials=3"]
    assert main(["fit", str(data), "--out", str(tmp_path), *(f"--set={pin}" for pin in pins)]) == 0
    printed = capsys.readouterr()
    assert "this fit takes 5m00s" in printed.err and "best probe" in printed.out
    tuned = [t.full_config for t in thawtune.load(tmp_path).trials if t.role != "probe"]
    assert {(c.image_size, c.augment, c.train_epochs, c.lr) for c in tuned} == {(20, "standard", 2, 0.003)}
    assert {config.batch_size for config in tuned} <= {5, 7}


@pytest.mark.thorough
def test_limits_rule_out_models_and_a_size_that_does_not_run_is_left_out(data, tmp_path):
    results = fit(data, tmp_path / "a", max_params="8k", space={"image_size": 16, "probe": True})
    assert [info.sized_model for info in results.record.models] == [("tiny:network", 16, 1)]
    space = {"image_size": [8, 64], "probe": True}
    results = fit(data, tmp_path / "b", model="torchvision/googlenet", weights="none", space=space)
    assert [info.sized_model for info in results.record.models] == [("torchvision/googlenet", 64, 1)]
    with pytest.raises(thawtune.InputError, match=r"No model is within the limits.*above max_latency"):
        fit(data, tmp_path / "c", max_latency="0.001ms")
    assert not (tmp_path / "c").exists()


def test_a_candidate_that_cannot_be_fetched_is_skipped_with_a_note(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(fit_space.CANDIDATES, "nobody/nothing", fit_space.Candidate((16,), 1, 1))
    results = fit(
        data, tmp_path, model=["nobody/nothing", "tiny:network"], space={"image_size": 16, "probe": True}
    )
    assert results.best_config["model"] == "tiny:network"
    assert "Skipping nobody/nothing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-latency", "20"], "search.max_latency: must be a time such as 20ms"),
        (["--set", "search.max_latency=20"], "search.max_latency: needs a unit"),
        (["--max-params", "25,000"], "search.max_params: must be a number such as 25M"),
        (["--time-budget", "soon"], "search.time_budget: must be a time"),
        (["--set", "search.algorithm=grid"], "search.algorithm: `fit` plans its own trials"),
        (["--set", "weights=none"], "has to be told which model"),
        (["--set", "data.image_size=[64, 96]"], "To search several, list them under `space`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(data, tmp_path, capsys, flags, message):
    assert main(["fit", str(data), "--out", str(tmp_path / "run"), *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_the_refits_export_has_no_validation_score_and_knows_its_images(fitted, data, tmp_path):
    thawtune.export(fitted, tmp_path / "refit")
    thawtune.export(fitted, tmp_path / "winner", trial=fitted.best_trial.trial)
    refit, winner = (thawtune.load_model(tmp_path / name, trust_code=True) for name in ("refit", "winner"))
    assert "| Validation |" not in (tmp_path / "refit/README.md").read_text()
    assert "has trained on these images" in " ".join(refit.evaluate(data)["notes"])
    assert winner.evaluate(data)["accuracy"] == fitted.best_trial.best_value


def test_it_mentions_a_wrong_label_and_a_copy_that_its_probe_saw(tmp_path):
    root = tmp_path / "images"
    for seed, split in enumerate(("train", "val")):
        write_folder(root / split, 30, seed, tint=55)
    (root / "train/red/000.png").rename(root / "train/blue/stray.png")
    Image.open(root / "train/green/001.png").resize((60, 48)).save(root / "val/green/copy.jpg", quality=70)
    results = fit(
        {"path": root, "keep_split": True},
        tmp_path / "run",
        model="tiny:colours",
        space={"image_size": 16, "probe": True},
    )
    said = closing_text(results)
    assert f"labelled wrongly, above all {root}/train/blue/stray.png" in said
    assert "1 that nearly duplicate another, 1 of them across training and validation" in said
    page = Path(thawtune.report(results, images=False)).read_text()
    assert "labelled wrongly" in page and "stray.png" not in page


def test_a_refitted_probe_is_calibrated_on_its_own_held_out_scores(data, tmp_path):
    results = fit(data, tmp_path / "run", model="tiny:colours", space={"image_size": 16, "probe": True})
    assert "on 51 images, each held out in turn" in thawtune.export(results, tmp_path / "model")


@pytest.mark.thorough
def test_a_tuned_refit_on_far_more_images_than_its_trial_takes_no_temperature_from_it(data, tmp_path):
    space = {"image_size": 16, "train_epochs": 16, "lr": 0.05, "batch_size": 8, "train_limit": 24}
    results = fit(data, tmp_path / "run", model="tiny:blind", space=space, search={"trials": 1})
    assert results.best_trial.role != "probe"
    assert "not calibrated, as it has trained on far more images" in thawtune.export(
        results, tmp_path / "model"
    )


def test_evaluate_knows_the_sample_of_validation_images_that_a_refit_has_trained_on(data, tmp_path):
    results = fit(
        {"path": data, "val_limit": 9},
        tmp_path,
        model="tiny:colours",
        space={"image_size": 16, "probe": True},
    )
    assert "has trained on 9 of these 18 images" in results.best_model().evaluate(data)["notes"][0]


def test_on_wide_strips_the_first_probes_choose_a_fit_that_keeps_the_evidence(tmp_path):
    strips = write_strips(tmp_path / "strips")
    space = {"image_size": [16, 24], "train_epochs": 2}
    results = fit(strips, tmp_path / "run", model="tiny:colours", space=space, search={"trials": 1})
    first = {trial.config["fit"]: trial for trial in results.trials[:3]}
    assert first["crop"].best_value < 0.8 and first["pad"].best_value == first["stretch"].best_value == 1
    chosen = min(first, key=lambda fit: first[fit].best.metrics["val_loss"])
    assert {trial.config["fit"] for trial in results.trials[3:]} == {chosen}
    thawtune.export(results, tmp_path / "model")
    assert accuracy(thawtune.load_model(tmp_path / "model", trust_code=True), strips) == 1
    again = thawtune.run(tmp_path / "run/sweep.yaml", tmp_path / "again", quiet=True)
    assert again.best_config["fit"] == results.best_config["fit"]


def test_a_data_frame_is_fitted_and_audited_like_its_folder(images, tmp_path):
    paths = sorted(images.glob("train/*/*"))
    frame = pandas.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    by_frame, by_folder = (
        fit(data, tmp_path / name, "10m", model="tiny:colours", space={"probe": True, "image_size": 16})
        for name, data in (("frame", frame), ("folder", images / "train"))
    )
    assert by_frame.best_trial.best.metrics == by_folder.best_trial.best.metrics
    assert by_frame.refit.images == len(frame) and by_frame.errors() == by_folder.errors()
    assert thawtune.audit(frame, model="tiny:colours", image_size=16)["images"] == len(frame)


def test_a_dataset_keeps_enough_pixels_for_the_largest_size_and_its_own_class_names(tmp_path):
    class LikeHuggingFaces(list):
        features = MappingProxyType({"label": SimpleNamespace(names=["rose", "daisy"])})

    dataset = LikeHuggingFaces({"image": scene(n, (500, 460)), "label": n % 2} for n in range(6))
    results = fit(dataset, tmp_path, "1ms", model="tiny:colours", space={"probe": True})
    stored = stored_listing(results.folder.files).entries[0].read()
    assert (results.classes, Image.open(io.BytesIO(stored)).height) == (["rose", "daisy"], 2 * 224)


def test_on_a_beton_pack_it_tries_no_size_above_the_packed_one(data, tmp_path):
    pytest.importorskip("ffcv")
    assert (
        main(["pack", str(data), f"--to={tmp_path}/pack", "--format=ffcv", "--set=data.image_size=80"]) == 0
    )
    values = {"model": "tiny:colours", "modules": TINY["modules"]}
    prepared = prepare_fit(
        *api.resolve_fit(tmp_path / "pack", values, {"time_budget": 60}), Compute("cpu", 1, 1)
    )
    assert list(prepared.models) == [("tiny:colours", 64, 1), ("tiny:colours", 80, 1)]


def test_the_plain_export_is_the_best_model_without_a_kernel_head(fitted, data, tmp_path):
    assert fitted.best_trial.best.kernel_head
    plain = [t.best.metrics["plain_accuracy" if t.role == "probe" else "val_accuracy"] for t in fitted.trials]
    said = thawtune.export(fitted, tmp_path / "validated", plain=True, refit=False)
    model = thawtune.load_model(tmp_path / "validated", trust_code=True)
    assert model.card.kernel_head is None and accuracy(model, data / "val") == max(plain)
    assert f"{max(plain):.4f}, against {fitted.best_trial.best_value:.4f}" in said
    thawtune.export(fitted, tmp_path / "default", plain=True)
    assert (tmp_path / "default/model.safetensors").exists()
    assert "| Test |" not in (tmp_path / "default/README.md").read_text()  # that score was the head's


def test_a_winning_probe_has_nothing_to_average(fitted, tmp_path):
    assert "nothing to average" in thawtune.export(fitted, tmp_path / "soup", soup=True)
