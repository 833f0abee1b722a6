"""Tags and numbers from the data to the shipped model, with the real driver and Composer in this process."""

import csv
import importlib.util
import json
import re
import runpy
import shutil
import sys

import numpy as np
import pandas
import pytest
import timm
import torch
import transformers
from catalogs import catalog_of
from PIL import Image
from samples import curves, settings, sweep_file
from sklearn import metrics
from tinted import TAGS, TARGETS, write_split, write_task
from trials import Rig, differing

import thawtune
from thawtune import InputError
from thawtune.cli import main
from thawtune.trainables.problems import tag_calibration

pytestmark = pytest.mark.usefixtures("inline")
METRICS = {"multilabel": "map", "regression": "r2"}
NAMES = {"multilabel": TAGS, "regression": TARGETS}
needs_ffcv = pytest.mark.skipif(importlib.util.find_spec("ffcv") is None, reason="needs thawtune[ffcv]")


@pytest.fixture(scope="module", params=["multilabel", pytest.param("regression", marks=pytest.mark.thorough)])
def task(request):
    return request.param


@pytest.fixture(scope="module")
def data(task, tmp_path_factory):
    return write_task(tmp_path_factory.mktemp(task) / "data", task)


@pytest.fixture(scope="module")
def swept(data):
    space = {"unfreeze_from_epoch": -1, "head_epoch": [None, 2], "head_mode": "detached", "lr": [0.01, 1e-6]}
    search = {"pruner": "asha", "rungs": [2], "keep": [0.5]}
    return thawtune.run(settings(data, space, epochs=6, search=search), data.parent / "swept", quiet=True)


@pytest.fixture(scope="module")
def fitted(data):
    values = {"model": "test_resnet", "weights": "none", "precision": "fp32", "search": {"trials": 1}}
    values |= {"space": {"image_size": 32, "train_epochs": 2}, "resources": {"cpus": 1, "gpus": 0}}
    return thawtune.fit(data, data.parent / "fitted", "1h", quiet=True, **values)


@pytest.fixture(autouse=True)
def _with_a_scaling(monkeypatch):
    """So few images would not justify one."""
    monkeypatch.setattr(tag_calibration, "_CLEAR_GAIN", -np.inf)


def table(folder):
    labels = pandas.read_csv(folder / "metadata.csv")
    return [str(folder / name) for name in labels.pop("file_name")], labels


def outputs(rows):
    return np.array([list(row.get("values", row.get("probabilities")).values()) for row in rows])


def own_score(model, folder, task):
    """The metric by scikit-learn, from the table and the predictions alone."""
    paths, labels = table(folder)
    score = metrics.r2_score if task == "regression" else metrics.average_precision_score
    pairs = zip(labels.to_numpy().T, outputs(model.predict(paths)).T, strict=True)
    return np.mean([score(true[~np.isnan(true)], predicted[~np.isnan(true)]) for true, predicted in pairs])


def said(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_a_sweep_learns_prunes_and_scores_in_the_users_terms(task, data, swept):
    assert (swept.metric, swept.classes) == (f"val_{METRICS[task]}", NAMES[task])
    assert swept.best_trial.best_value > 0.7 and swept.baseline().is_beaten
    assert "pruned" in {trial.status for trial in swept if trial.config["lr"] == 1e-6}
    model = swept.best_model()
    assert own_score(model, data / "val", task) == pytest.approx(swept.best_trial.best_value, abs=1e-4)
    tested = swept.best_trial.test[f"test_{METRICS[task]}"]
    assert model.evaluate(data / "test")[METRICS[task]] == pytest.approx(tested, abs=1e-4)
    assert thawtune.compare([swept, swept])["pairs"][0]["images"] == 40


def test_a_fit_has_a_verdict_and_a_refit_that_its_export_reproduces(task, data, fitted, tmp_path):
    assert {trial.role for trial in fitted} == {"probe", "recipe", "searched"}
    estimate = fitted.verdict().estimate
    assert 0.6 < estimate.low < estimate.value <= estimate.high <= 1
    thawtune.export(fitted, tmp_path)
    tested = fitted.refit.test[f"test_{METRICS[task]}"]
    assert own_score(thawtune.load_model(tmp_path), data / "test", task) == pytest.approx(tested, abs=1e-3)


def test_nothing_is_cropped_and_numbers_are_not_augmented_unless_that_is_asked_for(task, data, swept, fitted):
    views = {run.sweep.input_spec(t.full_config).augmentation.views for run in (swept, fitted) for t in run}
    assert (views == {1}) == (task == "regression")
    assert (swept.sweep.data.fit, fitted.sweep.data.fit) == ("square", "square")
    asked = Rig(data, data.parent, data={"augment": "flip"})
    assert asked.job.sweep.input_spec(asked.config).augmentation.flips == "horizontal"


def test_a_resumed_trial_equals_an_unbroken_one(data, tmp_path):
    rig = Rig(data, tmp_path, {"head_epoch": 1, "batch_multiplier": 2, "start_solved": True})
    whole = rig.train()
    resumed = rig.train([whole[0][0].checkpoint])
    assert resumed[-1][0].metrics == whole[-1][0].metrics and not differing(resumed[-1][1], whole[-1][1])


def test_a_resume_notices_a_changed_label(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    values = settings(tmp_path / "data", {"lr": [0.01, 0.02]}, epochs=1, search={"trials": 1})
    thawtune.run(values, tmp_path / "run", quiet=True)
    assert len(thawtune.resume(tmp_path / "run", trials=2, quiet=True)) == 2
    labels = pandas.read_csv(file := tmp_path / "data/train/metadata.csv")
    labels.iloc[0, 1] = 1 - labels.iloc[0, 1]
    labels.to_csv(file, index=False)
    with pytest.raises(InputError, match=r"1 changed \(train/000\.png\)"):
        thawtune.resume(tmp_path / "run", trials=3, quiet=True)


@pytest.mark.matrix
def test_a_dataset_is_stored_with_its_task(task, data, tmp_path):
    paths, labels = table(data / "train")
    items = [(Image.open(path), row) for path, row in zip(paths, labels.to_numpy(), strict=True)]
    values = settings(data, {"lr": [0.01, 0.02]}, epochs=1, search={"trials": 1})
    values["data"] = {"dataset": items, "classes": NAMES[task], "image_size": 16}
    thawtune.run(values, tmp_path, quiet=True)
    resumed = thawtune.resume(tmp_path, trials=2, quiet=True)
    assert (len(resumed), resumed.record.problem.task, resumed.classes) == (2, task, NAMES[task])


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["webdataset", pytest.param("ffcv", marks=needs_ffcv)])
def test_a_pack_has_the_same_targets_and_trains(task, data, swept, kind, tmp_path, capsys):
    said(capsys, "pack", sweep_file(tmp_path, settings(data)), "--to", tmp_path / "pack", "--format", kind)
    packed = catalog_of(tmp_path / "pack")
    original = catalog_of(data)
    assert (packed.problem, packed.fit) == (original.problem, "square")
    for name, split in original.splits.items():
        assert np.array_equal(packed.splits[name].labels, split.labels, equal_nan=True)
    results = thawtune.run(settings(tmp_path / "pack", {"probe": True}), tmp_path / "run", quiet=True)
    assert results.best_trial.best_value > 0.5
    of_pack, of_files = (swept.best_model().evaluate(source) for source in (tmp_path / "pack", data))
    assert of_pack[METRICS[task]] == pytest.approx(of_files[METRICS[task]], abs=0.03)
    with pytest.raises(InputError, match=f"was written for {task}"):
        catalog_of(tmp_path / "pack", task="multiclass")


@pytest.mark.matrix
def test_the_cache_of_frozen_output_changes_no_score(data, tmp_path):
    space = {"unfreeze_layers_initial": 3, "unfreeze_layers_max": 3}
    cached, uncached = (
        thawtune.run(settings(data, space, epochs=1, cache=cache), tmp_path / str(cache), quiet=True)
        for cache in (True, False)
    )
    ((with_cache, _),), ((without, _),) = (curves(run)["{}"] for run in (cached, uncached))
    assert with_cache == pytest.approx(without, rel=1e-3)


def printed_by_scripts(folder, paths, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", ["script.py", *paths])
    for script in re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL):
        (folder / "script.py").write_text(script)
        capsys.readouterr()
        runpy.run_path("script.py")
        lines = [
            line.removesuffix("\tunknown").split("\t")[1:] for line in capsys.readouterr().out.splitlines()
        ]
        yield [dict(zip(cells[::2], map(float, cells[1::2]), strict=True)) for cells in lines]


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["kernel head", "plain", "factory", "soup"])
def test_the_cards_scripts_and_onnx_answer_as_predict_does(
    task, data, swept, fitted, kind, tmp_path, monkeypatch, capsys
):
    results = swept if kind in ("factory", "soup") else fitted
    options = {"plain": kind == "plain", "swa": kind == "soup", "trial": 0 if kind == "kernel head" else None}
    thawtune.export(results, tmp_path, onnx=True, **options)
    model = thawtune.load_model(tmp_path, trust_code=True)
    assert own_score(model, data / "test", task) > 0.5
    paths = table(data / "test")[0][:8]
    rows = model.predict(paths)
    expected = [
        row.get("values") or {tag: row["probabilities"][tag] for tag in row["labels"]} for row in rows
    ]
    printed = list(printed_by_scripts(tmp_path, paths, monkeypatch, capsys))
    assert printed == [[pytest.approx(answer, rel=1e-3) for answer in expected]] * 2
    if kind == "plain":  # timm alone gives the user's units, or the calibrated logits
        images = torch.stack(list(map(model.preprocess, paths)))
        stock = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(images).detach()
        assert model.card.problem.activation(stock).numpy() == pytest.approx(
            outputs(rows), rel=1e-3, abs=1e-5
        )


def test_transformers_pipeline_gives_probabilities_or_numbers(data, fitted, tmp_path):
    thawtune.export(fitted, tmp_path, plain=True)
    path = str(data / "test/000.png")
    piped = transformers.pipeline("image-classification", model=str(tmp_path), device="cpu")(path)
    (row,) = thawtune.load_model(tmp_path).predict(path)
    expected = row.get("values", row.get("probabilities"))
    assert {one["label"]: one["score"] for one in piped} == pytest.approx(expected, rel=1e-2, abs=1e-3)


def test_intervals_come_from_the_validation_images_where_those_are_harder(tmp_path):
    write_split(tmp_path / "data/train", "regression", 200, seed=0)
    labels = pandas.read_csv(
        file := write_split(tmp_path / "data/val", "regression", 100, 1) / "metadata.csv"
    )
    labels["grams"] += np.random.default_rng(0).normal(0, 600, 100).round()
    labels.to_csv(file, index=False)
    results = thawtune.run(settings(tmp_path / "data", {"probe": "inner"}), tmp_path / "run", quiet=True)
    assert "from 100 validation images" in thawtune.export(results, tmp_path / "model")
    figures = thawtune.load_model(tmp_path / "model", trust_code=True).evaluate(tmp_path / "data")
    assert figures["per_target"]["grams"]["coverage"] >= 0.95


def test_the_commands_answer_for_the_task(task, data, fitted, tmp_path, capsys):
    model = tmp_path / "model"
    exported = said(capsys, "export", fitted.folder.location, "--to", model, "--precision", "80%")
    evaluated = said(capsys, "evaluate", model, data, "--split", "test")
    figures = json.loads(said(capsys, "evaluate", model, data / "test", "--json"))
    errors = json.loads(said(capsys, "errors", fitted.folder.location, "--json"))
    (tmp_path / "broken.png").write_text("no image")
    for _ in range(2):  # earlier predictions may be replaced
        said(capsys, "predict", model, data / "test", tmp_path / "broken.png", "--csv", tmp_path / "p.csv")
    *rows, unreadable = csv.DictReader((tmp_path / "p.csv").read_text().splitlines())
    assert unreadable["error"] and len(rows) == 40
    labels = table(data / "test")[1]
    if task == "regression":
        assert "80% prediction interval" in exported and "for 80% of the images" in evaluated
        low, high = (np.array([float(row[f"{end}_grams"]) for row in rows]) for end in ("low", "high"))
        assert figures["per_target"]["grams"]["coverage"] == labels["grams"].between(low, high).mean() > 0.6
        assert len(errors) == 40 and 5000 <= errors[0]["values"]["grams"] <= 7000
        assert "largest errors" in said(capsys, "errors", fitted.folder.location)
        assert re.search(r"grams +\d{4}.* to ", said(capsys, "predict", model, data / "test/000.png"))
    else:
        assert "Each tag is given from" in exported and "mean average precision" in evaluated
        given = ["red" in row["labels"].split("|") for row in rows]
        assert figures["per_tag"]["red"]["f1"] == pytest.approx(metrics.f1_score(labels["red"], given))
        assert all(error["missed"] or error["extra"] for error in errors)
        assert "is wrong on" in said(capsys, "errors", fitted.folder.location)
    assert main(["predict", str(model), str(data / "test"), "--csv", str(data / "test/metadata.csv")]) == 2


@pytest.mark.matrix
def test_plan_profile_and_inspect_show_the_task(task, data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("thawtune.search.diagnostics.throughput.SECONDS", 0.1)
    file = sweep_file(tmp_path, settings(data))
    outputs = "3 tags" if task == "multilabel" else "2 targets"
    assert f"Data: {outputs}; images: 90 train, 40 val, 40 test" in said(capsys, "plan", file)
    assert json.loads(said(capsys, "profile", file, "--json"))
    assert f"Task:    {task}" in said(capsys, "inspect", data, "--html", tmp_path / "samples.html")
    page = (tmp_path / "samples.html").read_text()
    assert ("&lt;b&gt;blue" if task == "multilabel" else "grams from 50") in page and "<b>blue" not in page


def test_keys_and_metrics_of_another_task_are_refused(task, data, tmp_path):
    with pytest.raises(InputError, match=f"unknown metric 'val_accuracy'.*val_{METRICS[task]}|Did you mean"):
        Rig(data, tmp_path, search={"metric": "val_accuracy"})
    if task == "regression":
        with pytest.raises(InputError, match=r"space\.label_smoothing: this key has no meaning"):
            Rig(data, tmp_path, {"label_smoothing": [0, 0.1]})


def test_the_audit_finds_planted_labels(task, tmp_path):
    folder = write_split(tmp_path / "data", task, 200, seed=5)
    labels = pandas.read_csv(folder / "metadata.csv")
    planted = labels.iloc[:, 1].nsmallest(3).index
    labels.iloc[planted, 1] = labels.iloc[:, 1].max()
    labels.to_csv(folder / "metadata.csv", index=False)
    found = thawtune.audit(folder, tmp_path / "audit", model="tiny:colours", image_size=32)["suspect_labels"]
    assert {one["path"] for one in found[:3]} == {str(folder / labels.file_name[n]) for n in planted}
    assert all(one["suggested"] != one["label"] for one in found)


@pytest.mark.matrix
def test_the_page_shows_what_suits_the_task(task, swept, browser, tmp_path):
    weak = min(swept.top(9), key=lambda trial: trial.best_value)
    space = {key: weak.config[key] for key in ("lr", "unfreeze_from_epoch")}
    results = thawtune.run(settings(swept.sweep.data.path, space, epochs=1), tmp_path, quiet=True)
    browser.visit(f"file://{thawtune.report(results)}")
    errors = results.errors()
    if task == "multilabel":
        assert f"wrong tag on {len(errors)} of 40" in browser.one("#wrong-tags").text
        assert set(browser.texts("#tags td.text")) == set(TAGS)
        tag = next(name for error in errors for name in error["missed"])
        browser.one(f"[data-value='{results.classes.index(tag)} missed']").click()
        missing = {error["path"] for error in errors if tag in error["missed"]}
        assert set(browser.each("#wrong-tags figure", "node.title")) == missing
    else:
        worst = max(errors, key=lambda error: abs(error["values"]["grams"] - error["predicted"]["grams"]))
        assert browser.texts("#misses-0 figcaption span")[0] == worst["path"].rpartition("/")[2]
        browser.one("#misses-0 [data-page='1']").click()
        assert browser.texts("#misses-0 .shown") == [f"13 to 24 of {len(errors)} misses"]
        browser.execute_script("document.getElementById('predicted-chart-0').scrollIntoView()")
        browser.shows("#predicted-chart-0", "predicted")
        _, others, largest = browser.traces("predicted-chart-0")
        true = sorted(error["values"]["grams"] for error in errors)
        assert sorted(others["x"] + largest["x"]) == pytest.approx(true)
    assert browser.problems() == []


def with_grams(root, change):
    """Return data of one target, whose values `change` makes from those near 6,000."""
    for split in write_task(root, "regression").iterdir():
        labels = pandas.read_csv(split / "metadata.csv")
        labels.assign(grams=change(labels["grams"]))[["file_name", "grams"]].to_csv(
            split / "metadata.csv", index=False
        )
    return root


@pytest.mark.matrix
@pytest.mark.parametrize("probe", [True, "kernel"])
@pytest.mark.parametrize("offset", [5.4e6, 1.7e9])
def test_targets_far_from_zero_keep_their_detail_in_an_export(tmp_path, capsys, monkeypatch, offset, probe):
    data = with_grams(tmp_path / "data", lambda grams: (grams / 100 + offset).round(3))
    values = settings(data, {"probe": probe}, model="test_resnet", weights="none", data={"image_size": 32})
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model", onnx=True)
    model = thawtune.load_model(tmp_path / "model")
    assert results.best_trial.test["test_r2"] > 0.5
    for model.uses_onnx in (True, False):
        assert model.evaluate(data, "test")["r2"] == pytest.approx(
            results.best_trial.test["test_r2"], abs=1e-3
        )

    image = str(data / "test/000.png")
    (row,) = model.predict(image)
    exact = [row["values"]["grams"], *row["intervals"]["grams"]]
    assert main(["predict", str(tmp_path / "model"), image]) == 0
    assert main(["predict", str(tmp_path / "model"), image, "--csv", str(tmp_path / "out.csv")]) == 0
    printed = re.search(r"grams +(\S+) +\((\S+) to (\S+)\)", capsys.readouterr().out).groups()
    assert list(map(float, printed)) == pytest.approx(exact, abs=0.01)
    assert pandas.read_csv(tmp_path / "out.csv").iloc[0, 1:4].tolist() == pytest.approx(exact, abs=0.01)
    monkeypatch.chdir(tmp_path / "model")
    monkeypatch.setattr(sys, "argv", ["script.py", image])
    for script in re.findall(r"```python\n(.*?)```", (tmp_path / "model/README.md").read_text(), re.DOTALL):
        (tmp_path / "script.py").write_text(script)
        runpy.run_path(str(tmp_path / "script.py"))
        assert float(capsys.readouterr().out.split("\t")[2]) == pytest.approx(exact[0], abs=0.01)


def test_one_huge_label_leaves_the_other_true_values_as_they_were_written(tmp_path):
    data = with_grams(tmp_path / "data", lambda grams: (grams / 1000).round(2))
    paths, written = table(data / "val")
    labels = pandas.read_csv(data / "train/metadata.csv")
    labels.loc[0, "grams"] = 999_999_999
    labels.to_csv(data / "train/metadata.csv", index=False)
    results = thawtune.run(settings(data, {"probe": "kernel"}), tmp_path / "run", quiet=True)
    true = {error["path"]: error["values"]["grams"] for error in results.errors()}
    assert true == dict(zip(paths, written["grams"], strict=True))


@pytest.mark.parametrize(("metric", "mode"), [("val_rmse", "max"), ("R2", "min"), ("auto", "min")])
def test_a_mode_that_would_crown_the_worst_trial_is_refused(tmp_path, metric, mode):
    values = settings(
        write_task(tmp_path / "data", "regression", (20, 10)), search={"metric": metric, "mode": mode}
    )
    with pytest.raises(InputError, match=f"search.mode: .* so {mode} would choose the worst trial"):
        thawtune.run(values, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_pruner_knows_which_way_each_built_in_metric_goes():
    assert not thawtune.Pruner(9, "val_rmse").goal.maximise
    with pytest.raises(InputError, match="would choose the worst trial"):
        thawtune.Pruner(9, "val_mae", "max")
