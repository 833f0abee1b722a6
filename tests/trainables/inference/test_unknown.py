"""Images unlike the training images, from the trial to `predict`, `evaluate` and ONNX."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import settings, write_folder

import thawtune
from thawtune.cli import main

pytestmark = pytest.mark.usefixtures("inline")
NAMED = {"model": "test_resnet", "weights": "none", "data": {"image_size": 32}, "epochs": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for seed, (split, count) in enumerate({"train": 40, "val": 40}.items()):
        write_folder(root / split, count, seed)
    return root


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("fresh") / "images", 100, seed=7)


@pytest.fixture(scope="module")
def strange(tmp_path_factory):
    """Blank pictures and fine stripes, under the name of a class."""
    (root := tmp_path_factory.mktemp("strange") / "red").mkdir()
    stripes = 255 * (np.indices((32, 32))[0] // 2 % 2).astype(np.uint8)
    for number in range(5):
        Image.new("RGB", (32, 32), (255 - number,) * 3).save(root / f"white{number}.png")
        Image.fromarray(np.roll(stripes, number, 0).T).save(root / f"stripes{number}.png")
    return root.parent


def share(model, pictures):
    return np.mean([row["unknown"] for row in model.predict(pictures)])


@pytest.mark.matrix
@pytest.mark.parametrize("space", [{"probe": "kernel"}, {"probe": True}, {"unfreeze_layers_initial": -1}])
def test_strange_pictures_are_unknown_and_still_get_a_label(data, fresh, strange, tmp_path, space):
    results = thawtune.run(settings(data, space, **NAMED), tmp_path / "run", quiet=True)
    assert "going by 120 validation images" in thawtune.export(results, tmp_path / "model")
    for model in (thawtune.load_model(tmp_path / "model"), results.best_model()):
        assert all(row["unknown"] is True and row["label"] for row in model.predict(strange))
        assert 0 < share(model, fresh) < 0.12
    thawtune.export(results, tmp_path / "strict", unknown="30%")
    assert 0.15 < share(thawtune.load_model(tmp_path / "strict"), fresh) < 0.4


@pytest.fixture(scope="module")
def probed(data, tmp_path_factory):
    return thawtune.run(
        settings(data, {"probe": "kernel"}, **NAMED), tmp_path_factory.mktemp("run"), quiet=True
    )


def test_onnx_the_csv_and_evaluate_tell_it_too(probed, fresh, strange, tmp_path, capsys):
    import onnxruntime

    thawtune.export(probed, folder := tmp_path / "model", onnx=True)
    model = thawtune.load_model(folder)
    model.uses_onnx = False
    paths = sorted([*strange.glob("*/*"), *fresh.glob("*/00*")])
    expected = [row["unknown"] for row in model.predict(paths)]
    assert set(expected) == {True, False}
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert [output.name for output in session.get_outputs()] == ["logits", "unknown", "distance"]
    batch = np.stack([model.preprocess(path).numpy() for path in paths])
    assert session.run(["unknown"], {"images": batch})[0].tolist() == expected

    assert main(["predict", str(folder), *map(str, paths), "--csv", str(tmp_path / "out.csv")]) == 0
    with open(tmp_path / "out.csv", newline="") as file:
        assert [row["unknown"] for row in csv.DictReader(file)] == [str(flag).lower() for flag in expected]

    assert main(["evaluate", str(folder), str(strange)]) == 0
    assert "100.0% of the images are unknown" in (said := capsys.readouterr().out) and "drifted" in said
    figures = model.evaluate(fresh)
    assert figures["unknown_share"] == share(model, fresh) and "drifted" not in str(figures["notes"])


def test_only_a_kernel_head_does_without_the_data(data, strange, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    results = thawtune.run(settings(copy, {"probe": "kernel"}, **NAMED), tmp_path / "run", quiet=True)
    shutil.rmtree(copy)
    thawtune.export(results, tmp_path / "kernel")
    assert share(thawtune.load_model(tmp_path / "kernel"), strange) == 1
    assert "is gone" in thawtune.export(results, tmp_path / "plain", plain=True)
    model = thawtune.load_model(tmp_path / "plain")
    assert model.predict(strange)[0]["unknown"] is None and model.evaluate(data)["unknown_share"] is None
    assert str(tmp_path) not in (tmp_path / "plain/README.md").read_text()


def test_a_factory_is_run_for_it_only_with_trust(data, strange, tmp_path):
    thawtune.run(settings(data, {"probe": True}), run := tmp_path / "run", quiet=True)
    assert "add --trust-code" in thawtune.export(run, tmp_path / "without")
    assert thawtune.load_model(tmp_path / "without", trust_code=True).card.unknown is None
    thawtune.export(run, tmp_path / "with", trust_code=True)
    assert share(thawtune.load_model(tmp_path / "with", trust_code=True), strange) == 1


def test_a_kernel_head_that_has_lost_its_summary_runs_no_factory_without_trust(data, tmp_path):
    thawtune.run(settings(data, {"probe": "kernel"}), run := tmp_path / "run", quiet=True)
    assert "It calls an image unknown" in thawtune.export(run, tmp_path / "whole")
    next(run.glob("checkpoints/*.known.safetensors")).unlink()
    assert "add --trust-code" in thawtune.export(run, tmp_path / "without")


def test_the_share_is_checked_and_can_be_none(probed, strange, tmp_path):
    for wrong in ("5", "80%", "-1%", "some"):
        with pytest.raises(thawtune.InputError, match="unknown: give a share"):
            thawtune.export(probed, tmp_path / "model", unknown=wrong)
    assert main(["export", probed.folder.location, "--to", str(tmp_path / "model"), "--unknown", "None"]) == 0
    assert thawtune.load_model(tmp_path / "model").predict(strange)[0]["unknown"] is None
    assert not (tmp_path / "model/unknown.safetensors").exists()
