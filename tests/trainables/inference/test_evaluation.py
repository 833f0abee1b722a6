import json
import random
import shutil
from types import SimpleNamespace

import layouts
import numpy as np
import pytest
from PIL import Image
from samples import settings, sweep_file, write_folder
from scenes import meaningless, save, scene

import thawtune
from thawtune.cli import main
from thawtune.trainables.inference import predictor
from thawtune.trainables.problems.class_report import class_report


def test_the_figures_are_those_worked_out_by_hand():
    shares = np.array([[6, 3, 1], [7, 2, 1], [2, 7, 1], [1, 8, 1], [5, 4, 1]]) / 10
    values = class_report(np.array([0, 0, 0, 1, 1]), np.log(shares), ["a", "b", "c"], 1.0, 0.95)
    assert values["accuracy"] == 0.6
    assert values["accuracy_interval"] == pytest.approx([0.2307, 0.8824], abs=1e-4)
    assert values["per_class"] == {
        "a": pytest.approx({"images": 3, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "auroc": 5 / 6}),
        "b": pytest.approx({"images": 2, "precision": 0.5, "recall": 0.5, "f1": 0.5, "auroc": 5 / 6}),
        "c": {"images": 0, "precision": None, "recall": None, "f1": None, "auroc": None},
    }
    assert values["auroc"] == pytest.approx(5 / 6)
    assert values["calibration_error"] == pytest.approx((0.4 + 2 * 0.2 + 0.2 + 0.5) / 5)
    assert [tuple(pair.values()) for pair in values["confusions"]] == [("a", "b", 1), ("b", "a", 1)]


def test_the_command_reproduces_the_sweeps_scores(results, exported, images, capsys):
    assert main(["evaluate", "--trust-code", str(exported), str(images), "--json"]) == 0
    values, scored = json.loads(capsys.readouterr().out), results.best_trial.best.metrics
    assert (values["split"], values["images"], values["accuracy"]) == ("val", 18, scored["val_accuracy"])
    assert values["uncalibrated_loss"] == pytest.approx(scored["val_loss"], abs=1e-5)
    assert values["loss"] <= scored["val_loss"] + 1e-5 and "chosen on these images" in values["notes"][0]
    assert main(["evaluate", "--trust-code", str(exported), str(images / "train")]) == 0
    printed = capsys.readouterr().out
    assert "33 images" in printed and "has trained on these images" in printed


@pytest.mark.parametrize("write", layouts.WRITERS, ids=lambda write: write.__name__)
def test_every_layout_gives_the_same_figures(model, images, tmp_path, write):
    samples = [
        SimpleNamespace(split=p.parts[-3], label=p.parts[-2], name=f"p{n}.png", content=p.read_bytes())
        for n, p in enumerate(sorted(images.glob("*/*/*")))
    ]
    values, expected = model.evaluate(write(tmp_path, samples, random.Random(0))), model.evaluate(images)
    assert values["per_class"] == expected["per_class"]
    assert values["loss"] == pytest.approx(expected["loss"], abs=1e-6)


@pytest.mark.thorough
def test_a_dataset_and_an_ffcv_pack_give_them_too(model, images, tmp_path):
    expected = pytest.approx(model.evaluate(images)["loss"], abs=1e-5)
    dataset = [(Image.open(path), path.parent.name) for path in images.glob("val/*/*")]
    assert model.evaluate(dataset)["loss"] == expected
    pytest.importorskip("ffcv")
    file = str(sweep_file(tmp_path, settings(images)))
    assert main(["pack", file, "--to", str(tmp_path / "pack"), "--format", "ffcv"]) == 0
    assert model.evaluate(tmp_path / "pack")["loss"] == expected


def test_classes_are_matched_by_name(model, images, tmp_path):
    shutil.copytree(images / "val/red", tmp_path / "RED")
    recall = model.evaluate(images)["per_class"]["red"]["recall"]
    alone = model.evaluate(tmp_path)
    assert (alone["split"], alone["accuracy"], alone["auroc"]) == ("all", recall, None)
    shutil.copytree(images / "val/green", tmp_path / "gren")
    both = model.evaluate(tmp_path)
    assert (both["images"], both["accuracy"], both["top5"]) == (12, recall / 2, 0.5)
    assert both["loss"] == pytest.approx(alone["loss"], abs=1e-5)
    assert both["per_class"]["gren"] == {"images": 6, "precision": None, "recall": 0, "f1": 0, "auroc": None}
    assert "no class called 'gren'. Those 6 images count as wrong" in both["notes"][-1]
    assert "Did you mean 'green'" in both["notes"][-1] and json.dumps(both, allow_nan=False)


def test_numbers_need_their_names(model, images):
    order = ["red", "blue", "green"]
    dataset = [(Image.open(path), order.index(path.parent.name)) for path in images.glob("val/*/*")]
    with pytest.raises(thawtune.InputError, match=r"list their names in order under data\.classes"):
        model.evaluate(dataset)
    named = model.evaluate(dataset, overrides=[f"data.classes={order}"])
    assert named["per_class"] == model.evaluate(images)["per_class"]


def test_an_exports_sweep_file_gives_the_images_that_were_held_out(tmp_path, inline):
    values = settings(write_folder(tmp_path / "images", 15), seed=7, epochs=1)
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model")
    model = thawtune.load_model(tmp_path / "model", trust_code=True)
    loss = model.evaluate(tmp_path / "model/sweep.yaml")["uncalibrated_loss"]
    assert loss == pytest.approx(results.best_trial.best.metrics["val_loss"], abs=1e-5)
    assert "would hold out" in model.evaluate(tmp_path / "images", "val")["notes"][-1]
    whole = model.evaluate(tmp_path / "images")
    assert whole["images"] == 45 and "has trained on 36 of these 45 images" in whole["notes"][0]


def test_training_images_are_known_under_any_name_and_only_those_that_were_used(images, tmp_path, inline):
    results = thawtune.run(settings(images, {"probe": True, "train_limit": 12}), tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model")
    for number, path in enumerate(sorted(images.glob("train/*/*"))):
        (tmp_path / "renamed" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "renamed" / path.parent.name / f"new {number}.png")
    write_folder(tmp_path / "fresh", 4, seed=9)
    for model in (results.best_model(), thawtune.load_model(tmp_path / "model", trust_code=True)):
        (note,) = model.evaluate(tmp_path / "renamed")["notes"]
        assert (
            "has trained on 12 of these 33 images" in note and not model.evaluate(tmp_path / "fresh")["notes"]
        )


def test_a_sweep_in_bf16_is_reproduced_though_its_export_predicts_in_fp32(
    images, tmp_path, inline, monkeypatch
):
    monkeypatch.setattr(predictor, "has_bf16", lambda device: True)
    results = thawtune.run(settings(images, precision="bf16", epochs=2), tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model")
    model, recorded = (
        thawtune.load_model(tmp_path / "model", trust_code=True),
        results.best_trial.best.metrics["val_loss"],
    )
    for ours in (model, results.best_model()):
        assert ours.evaluate(images)["uncalibrated_loss"] == pytest.approx(recorded, abs=1e-6)
    batch = model.preprocess(images / "val/red/000.png")[None]
    assert model(batch)[0].tolist() == pytest.approx(
        (model.network(batch)[0] / model.card.temperature).tolist(), abs=1e-5
    )
    assert "scored in bf16" in model.evaluate(images)["notes"][1]


def test_an_unreadable_image_is_named_and_left_out(model, images, tmp_path):
    root = shutil.copytree(images / "train", tmp_path / "images")
    (root / "red/000.png").write_bytes((root / "red/000.png").read_bytes()[:200])
    values = model.evaluate(root)
    assert (values["images"], list(values["skipped"])) == (32, [str(root / "red/000.png")])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--split", "test"], "no test split. It has: train, val"),
        (["--split", "holdout"], "give train, val, test or all"),
        (["--set", "epochs=3"], "only the keys of `data`"),
        (["--precision", "2"], "between 0 and 1"),
    ],
)
def test_bad_input_is_one_line(exported, images, capsys, flags, words):
    assert main(["evaluate", "--trust-code", str(exported), str(images), *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["clip{clip}_frame_{frame}.png", "{hashed}.png"])
@pytest.mark.parametrize("clips", [3, 9])
def test_frames_of_a_few_clips_promise_nothing(model, tmp_path, clips, name):
    rng = np.random.default_rng(0)
    for clip in range(clips):
        still = scene(clip)
        label = model.predict(still)[0]["label"]
        for frame in range(30):
            pixels = (np.asarray(still) + rng.normal(0, 2, (64, 64, 3))).clip(0, 255).astype(np.uint8)
            file = name.format(clip=clip, frame=frame, hashed=meaningless(clip, frame))
            save(Image.fromarray(pixels), tmp_path / "images" / file)
            with open(tmp_path / "labels.csv", "a") as table:
                table.write(f"images/{file},{label}\n")
    values = model.evaluate(tmp_path / "labels.csv")
    assert values["accuracy"] > 0.85 and values["accuracy_interval"][0] <= 1 - 3 / clips
    assert values["threshold"]["probability"] is None
    assert f"count as only {clips} unrelated ones. That is too few" in " ".join(values["notes"])
