"""`fit --from`: next month's data, with new classes."""

import json
import shutil

import numpy as np
import pytest
import torch
from samples import CLASSES, settings, write_folder
from scenes import save, scene
from tinted import write_split

import thawtune
from thawtune.cli import main
from thawtune.search.analysis.earlier_comparison import Comparison
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.store.image_list import ImageList
from thawtune.spaces import fit_space
from thawtune.trainables.models.stored_weights import read_initial_weights

pytestmark = pytest.mark.usefixtures("inline")
OLD = {"model": "test_resnet", "weights": "none", "data": {"image_size": 32}, "epochs": 4}
TUNED = {"unfreeze_layers_initial": -1, "lr": 0.004, "batch_size": 16, "head_epoch": 2}
SPACES = {"linear head": {"probe": "inner"}, "kernel head": {"probe": "kernel"}, "tuned": TUNED}


@pytest.fixture(autouse=True)
def _no_larger_sizes(monkeypatch):
    monkeypatch.setattr(fit_space, "IMAGE_SIZES", (16,))


@pytest.fixture(scope="module")
def old_data(tmp_path_factory):
    """It has green and red, which get other places among the new classes."""
    root = tmp_path_factory.mktemp("old")
    for seed, (split, count) in enumerate({"train": 150, "val": 30}.items()):
        shutil.rmtree(write_folder(root / split, count, seed, tint=20) / "blue")
    return root


@pytest.fixture(scope="module")
def exports(old_data, tmp_path_factory):
    made = {}

    def export(kind):
        if kind not in made:
            folder = tmp_path_factory.mktemp("first")
            results = thawtune.run(settings(old_data, SPACES[kind], **OLD), folder / "run", quiet=True)
            thawtune.export(results, folder / "model")
            made[kind] = folder / "model"
        return made[kind]

    return export


def fit(data, out, start_from, **keys):
    own = {
        "weights": "none",
        "resources": {"cpus": 1, "gpus": 0},
        "precision": "fp32",
        "search": {"trials": 1},
    }
    return thawtune.fit(data, out, "1h", start_from=start_from, quiet=True, **own | keys)


def merged(root, *folders):
    for number, folder in enumerate(folders):
        for path in folder.rglob("*.png"):
            target = root / path.relative_to(folder).with_name(f"{number}-{path.name}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    return root


def share_of_blue(model, pictures):
    return np.mean([row["label"] == "blue" for row in model.predict(pictures)])


def accuracy_on_old_classes(model, folder):
    """Between those classes alone."""
    paths = sorted([*folder.glob("green/*"), *folder.glob("red/*")])
    shares = model.predict_proba(paths)[:, [model.classes.index(name) for name in ("green", "red")]]
    return np.mean(shares.argmax(1) == [path.parent.name == "red" for path in paths])


@pytest.mark.matrix
@pytest.mark.parametrize("kind", SPACES)
def test_with_few_new_images_the_old_classes_keep_what_they_learnt(exports, tmp_path, kind):
    data = write_folder(tmp_path / "new", (30, 5, 5), seed=5, tint=20)
    fresh = write_folder(tmp_path / "fresh", 150, seed=6, tint=20)
    results = fit(data, tmp_path / "run", exports(kind), space={"probe": True})
    kept, anew = (results[1], results[0]) if kind == "tuned" else (results[0], results[1])
    assert kept.config["image_size"] == 32 and kept.config.get("keep_head", False) == (kind != "tuned")
    before = accuracy_on_old_classes(thawtune.load_model(exports(kind)), fresh)
    model = results.model(kept.trial)
    after = accuracy_on_old_classes(model, fresh)
    assert after > before - 0.05 and after > 0.8
    if kind != "tuned":  # whose backbone has learnt them too
        assert after > accuracy_on_old_classes(results.model(anew.trial), fresh) + 0.03
    assert model.classes == list(CLASSES)
    assert share_of_blue(model, fresh / "blue") > 0.45


@pytest.mark.thorough
def test_a_tuned_model_starts_with_its_weights_and_its_schedule(exports, old_data, tmp_path):
    data = merged(tmp_path / "data", old_data, write_folder(tmp_path / "new/train", 30, seed=5).parent)
    results = fit(data, tmp_path / "run", exports("tuned"), epochs=4)  # which keeps the other recipes short
    assert results.record.earlier.schedule["train_epochs"] == 4
    first_tuned = next(trial for trial in results if trial.role != "probe")
    assert first_tuned.recipe == "earlier schedule" and first_tuned.trial == 1
    assert first_tuned.config.items() >= (TUNED | {"train_epochs": 4, "image_size": 32}).items()
    start = read_initial_weights(results.folder.files, results.record.models[0])
    old = thawtune.load_model(exports("tuned")).network.state_dict()
    assert all(torch.equal(start[name], old[name]) for name in old if not name.startswith("fc."))
    blue, green, red = start["fc.weight"]
    assert not blue.any() and torch.allclose(
        red - green, old["fc.weight"][1] - old["fc.weight"][0], atol=1e-6
    )


@pytest.mark.thorough
def test_no_image_that_the_old_model_trained_on_scores_the_new_one(exports, old_data, tmp_path, capsys):
    new = tmp_path / "new"
    for seed, split in enumerate(("train", "test"), start=5):
        write_folder(new / split, 40, seed, tint=20)
    data = merged(tmp_path / "data", old_data, new)
    shutil.move(data / "train/red/0-000.png", data / "val/red/renamed.png")
    shutil.move(data / "train/red/0-001.png", data / "test/red/renamed.png")
    results = fit(data, tmp_path / "run", exports("kernel head"), space={"probe": True})
    images = ImageList.read(results.folder.files)
    scored = [image.name for use in ("val", "test") for image in images.used_for(use)]
    assert not [name for name in scored if "renamed" in name or (name.startswith("train/") and "/0-" in name)]
    assert "val/red/renamed.png" in [image.name for image in images.used_for("train")]
    assert "blue" in {image.label for image in images.used_for("val")}
    assert not results.record.earlier.keeps_head  # as all its images are there

    comparison = results.against_earlier()
    old = thawtune.load_model(exports("kernel head")).evaluate(new / "test")["per_class"]
    now = results.best_model().evaluate(new / "test")["per_class"]
    assert (comparison.split, comparison.images, comparison.added) == ("test", 120, ["blue"])
    assert [tuple(row) for row in comparison.rows] == [
        (name, 40, None if name == "blue" else old[name]["recall"], now[name]["recall"]) for name in CLASSES
    ]
    assert comparison.advice in closing_text(results) and comparison.margin >= 3 / 80
    assert main(["best", results.folder.location, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["against_earlier"]["should_switch"] == comparison.should_switch

    again = thawtune.resume(tmp_path / "run", time_budget="1h", quiet=True)
    assert again.against_earlier() == comparison and len(again.study().trials) == len(again)
    rerun = thawtune.run(tmp_path / "run/sweep.yaml", tmp_path / "rerun", quiet=True)
    assert rerun.record.images == results.record.images


@pytest.mark.thorough
def test_the_next_export_remembers_the_images_of_the_one_before(exports, old_data, tmp_path):
    data = write_folder(tmp_path / "new", 10, seed=5)
    thawtune.export(
        fit(data, tmp_path / "run", exports("kernel head"), space={"probe": True}), tmp_path / "m", trial=0
    )
    notes = thawtune.load_model(tmp_path / "m").evaluate(old_data / "train")["notes"]
    assert "The model has trained on these images, so its scores are too high." in notes
    assert "goes on from an earlier export" in (tmp_path / "m/README.md").read_text()


@pytest.mark.thorough
def test_with_only_a_new_class_unseen_nothing_is_tuned_and_no_switch_is_advised(exports, old_data, tmp_path):
    data = shutil.copytree(old_data / "train", tmp_path / "data")
    write_folder(data, 20, seed=5, classes=["blue"])
    results = fit(data, tmp_path / "run", exports("tuned"))
    assert {trial.role for trial in results} == {"probe"} and "say little" in str(results.record.warnings)
    assert results.against_earlier().should_switch is None and "Do not switch yet" in closing_text(results)


def test_what_cannot_work_is_refused_before_any_trial(exports, old_data, tmp_path):
    model = shutil.copytree(exports("kernel head"), tmp_path / "model")
    without_red = write_folder(tmp_path / "two", 9, seed=5, classes=("blue", "Green"))

    def refused(data, words, start_from=model, **keys):
        with pytest.raises(thawtune.InputError, match=words):
            fit(data, tmp_path / "run", start_from, **keys)
        assert not (tmp_path / "run").exists()

    refused(old_data / "train", "none is left to validate")
    refused(without_red, "lacks these classes of the earlier model.*red")
    refused(without_red, "does not exist", tmp_path / "nothing")
    refused(thawtune.Data(path=str(without_red), task="regression"), "data.task")
    listed = thawtune.Data(path=str(without_red), classes=["blue", "Green"])
    assert fit(listed, tmp_path / "dropped", model, space={"probe": True}).record.earlier.known == (1,)
    (model / "seen_images.safetensors").unlink()
    refused(write_folder(tmp_path / "three", 9, seed=5), "in a validation split")


def test_a_factory_has_to_be_named(old_data, tmp_path):
    results = thawtune.run(
        settings(old_data, {"unfreeze_layers_initial": -1}), tmp_path / "first", quiet=True
    )
    thawtune.export(results, tmp_path / "model")
    data = write_folder(tmp_path / "new", 10, seed=5)
    with pytest.raises(thawtune.InputError, match="--set model=tiny:network"):
        fit(data, tmp_path / "run", tmp_path / "model")
    space = {"probe": True, "image_size": 16}
    new = fit(
        data, tmp_path / "run", tmp_path / "model", model="tiny:network", weights="pretrained", space=space
    )
    assert torch.equal(new.best_model().network.stem[0].weight, results.best_model().network.stem[0].weight)


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["multilabel", "regression"])
@pytest.mark.parametrize("probe", [True, "kernel"])
def test_tags_and_numbers_keep_what_they_learnt(tmp_path, task, probe):
    old = write_split(tmp_path / "old", task, 300, seed=0)
    results = thawtune.run(settings(old, {"probe": probe}, **OLD), tmp_path / "first", quiet=True)
    thawtune.export(results, tmp_path / "model")
    write_split(tmp_path / "new/train", task, 24, seed=1)
    test = write_split(tmp_path / "new/test", task, 100, seed=2)
    new = fit(tmp_path / "new", tmp_path / "run", tmp_path / "model", space={"probe": True})
    metric = "map" if task == "multilabel" else "r2"
    before = thawtune.load_model(tmp_path / "model").evaluate(test)[metric]
    assert np.mean([row.earlier for row in new.against_earlier().rows]) == pytest.approx(before, abs=1e-4)
    assert new.model(1 if probe is True else 0).evaluate(test)[metric] > before - 0.05


@pytest.mark.parametrize(
    ("gain", "added", "words"),
    [
        (0.05, [], "Switch: the new model is better"),
        (0.01, [], "There is no need to switch"),
        (-0.01, ["owl"], "Switch: the new model adds owl, and is as good"),
        (-0.05, ["owl"], "Do not switch: the new model adds owl, but is worse"),
    ],
)
def test_the_advice_weighs_the_gain_against_its_margin(gain, added, words):
    comparison = Comparison("val", 100, "recall", [], added, gain, margin=0.02)
    assert comparison.advice.startswith(words) and comparison.should_switch == words.startswith("Switch")


@pytest.mark.thorough
def test_old_images_that_were_saved_again_neither_validate_nor_pass_for_new(tmp_path):
    for number in range(90):
        image = scene(number, (120, 120))
        if number < 60:
            save(image, tmp_path / "old" / "ab"[number % 2] / f"{number}.png")
        save(image, tmp_path / "new" / "ab"[number % 2] / f"{number}.jpg", quality=92)
    own = {"model": "test_resnet", "space": {"probe": "inner"}, "weights": "none"}
    first = thawtune.fit(tmp_path / "old", tmp_path / "first", "1m", quiet=True, **own)
    shutil.rmtree(tmp_path / "old")
    thawtune.export(first, tmp_path / "model")
    second = thawtune.fit(
        tmp_path / "new", tmp_path / "second", "1m", start_from=tmp_path / "model", quiet=True, **own
    )
    validated = ImageList.read(second.folder.files).used_for("val")
    assert len(validated) == 12 and all(int(image.name[2:-4]) >= 60 for image in validated)
    notes = thawtune.load_model(tmp_path / "model").evaluate(tmp_path / "new")["notes"]
    assert "copies or relatives of 60 of these 90 images" in " ".join(notes)
