"""Which runtime answers, and that int8 is shipped only where it holds."""

import copy
import pickle
import sys

import numpy as np
import pytest
import torch
from samples import settings, write_folder

import thawtune
from thawtune.search.export import int8_export
from thawtune.trainables.backend import onnx_runner
from thawtune.trainables.backend.onnx_runner import OnnxRunner
from thawtune.trainables.inference import scorer
from thawtune.trainables.problems.class_scores import ClassScores

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_folder(root / "train", 30, seed=0, tint=50)
    write_folder(root / "val", 100, seed=1, tint=50)
    return root


@pytest.fixture(scope="module", params=["test_resnet", pytest.param("test_vit", marks=pytest.mark.thorough)])
def fitted(data, tmp_path_factory, request):
    named = {"model": request.param, "weights": "none", "space": {"probe": True, "image_size": 32}}
    return thawtune.fit(data, tmp_path_factory.mktemp("run"), "1m", quiet=True, precision="fp32", **named)


@pytest.fixture
def onnx_images(monkeypatch):
    """Counts the images that onnxruntime gets."""
    counts = []
    run = OnnxRunner.__call__
    monkeypatch.setattr(
        OnnxRunner, "__call__", lambda self, images: counts.append(len(images)) or run(self, images)
    )
    return counts


@pytest.mark.matrix
def test_the_onnx_file_answers_until_the_weights_or_the_file_change(fitted, data, tmp_path, onnx_images):
    thawtune.export(fitted, tmp_path, onnx=True)
    onnx_images.clear()
    model = thawtune.load_model(tmp_path)
    fast = model.predict_proba(data / "val")
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.predict_proba(data / "val") == pytest.approx(fast)
    assert sum(onnx_images) == 3 * 300

    onnx_images.clear()
    model.uses_onnx = False
    assert model.predict_proba(data / "val") == pytest.approx(fast, abs=1e-4)
    model.uses_onnx = True
    with torch.no_grad():
        next(p for p in model.network.parameters() if p.dim() == 4).mul_(-1)
    assert model.predict_proba(data / "val") != pytest.approx(fast, abs=1e-2)
    (tmp_path / "model.onnx").write_bytes(b"another")
    assert thawtune.load_model(tmp_path).predict_proba(data / "val") == pytest.approx(fast, abs=1e-4)
    assert not onnx_images


@pytest.mark.matrix
@pytest.mark.parametrize("is_installed", [True, False])
def test_a_long_call_goes_over_to_onnxruntime(fitted, data, tmp_path, onnx_images, monkeypatch, is_installed):
    thawtune.export(fitted, tmp_path)
    model = thawtune.load_model(tmp_path)
    expected = model.predict(data)
    assert not onnx_images
    clock = iter([0, 100, 0, 1])  # PyTorch's first batch, then onnxruntime's
    monkeypatch.setattr(scorer, "time", type("Time", (), {"perf_counter": lambda: next(clock, 0)}))
    if not is_installed:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert model.predict(data) == [pytest.approx(row, abs=1e-4) for row in expected]
    assert (sum(onnx_images) >= 390) == is_installed


@pytest.mark.matrix
def test_int8_is_checked_before_the_refit_and_is_what_predict_runs(fitted, data, tmp_path):
    said = thawtune.export(fitted, tmp_path, int8=True)
    assert "on 300 validation images before the refit" in said and "onnxruntime with int8" in said
    onnx, _ = onnx_runner.import_onnx()
    types = {tensor.data_type for tensor in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert onnx.TensorProto.INT8 in types
    model = thawtune.load_model(tmp_path)
    paths = sorted(data.glob("val/*/*"))
    together = model.predict_proba(paths)
    assert together[:5] == pytest.approx(
        np.concatenate([model.predict_proba(p) for p in paths[:5]]), abs=1e-5
    )
    assert np.mean([row["unknown"] for row in model.predict(paths)]) < 0.15
    model.uses_onnx = False
    exact = model.predict_proba(paths)
    assert np.abs(exact - together).max() > 1e-5 and (exact.argmax(1) == together.argmax(1)).mean() > 0.9


@pytest.mark.matrix
def test_int8_that_loses_accuracy_is_refused_and_nothing_is_written(fitted, tmp_path, monkeypatch):
    onnx, _ = onnx_runner.import_onnx()

    def ruined(content, calibration):
        model = onnx.load_from_string(content)
        for tensor in model.graph.initializer:
            if len(tensor.dims) == 4:
                tensor.raw_data = bytes(len(tensor.raw_data))
        return model.SerializeToString()

    monkeypatch.setattr(int8_export, "quantised", ruined)
    with pytest.raises(thawtune.ThawtuneError, match=r"loses too much: accuracy 0\.3333 against"):
        thawtune.export(fitted, tmp_path / "model", int8=True)
    assert not (tmp_path / "model").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", ["onnx", "ONNX int8"])
def test_a_limit_is_timed_in_its_runtime_and_the_card_says_so(data, tmp_path, runtime, onnx_images, capsys):
    named = {"model": "test_resnet", "weights": "none", "space": {"probe": True, "image_size": 32}}
    results = thawtune.fit(data, tmp_path / "run", "1m", max_latency="2s", runtime=runtime, **named)
    assert onnx_images and "--to model --onnx" in capsys.readouterr().out
    assert "export it with --onnx" in thawtune.export(results, tmp_path / "bare")
    thawtune.export(results, tmp_path / "model", onnx=True, int8=runtime != "onnx")
    card = (tmp_path / "model/README.md").read_text()
    assert "ms in PyTorch and " in card and " in onnxruntime" in card.partition("The fit's limit was")[2]
    assert "export it with" not in card


def test_a_runtime_needs_a_limit(data, tmp_path):
    with pytest.raises(thawtune.InputError, match="max_latency"):
        thawtune.run(settings(data, search={"runtime": "onnx"}), tmp_path)


def test_int8_is_refused_where_the_validation_images_could_not_show_a_loss(images, tmp_path):
    results = thawtune.run(settings(images, {"probe": True}), tmp_path / "run", quiet=True)
    with pytest.raises(thawtune.ThawtuneError, match=r"takes 100 unrelated validation images.* has 18\."):
        thawtune.export(results, tmp_path / "model", int8=True)
    with pytest.raises(thawtune.ThawtuneError, match="has 400, which count as 8 unrelated ones"):
        int8_export.check_has_evidence(400, np.arange(400) // 50)


def test_int8_is_refused_where_noise_could_hide_a_large_loss():
    ids = np.arange(120)

    def scored(wrong):
        scores = ClassScores.of(ids, np.zeros(120, int), np.eye(2)[np.isin(ids, wrong).astype(int)])
        return int8_export._Scored(scores, None)

    assert "0.8333 against 0.8333" in int8_export._checked(
        int8_export._Trial(b"", *[scored(ids[:20])] * 2), ""
    )
    with pytest.raises(thawtune.ThawtuneError, match=r"may lose up to 0\.0[67]"):
        int8_export._checked(int8_export._Trial(b"", scored(ids[:20]), scored(ids[3:26])), "images")
