"""The card's scripts and the ONNX file, as somebody without thawtune runs them."""

import json
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import odd_images
import pytest
import safetensors.torch
import timm
import tiny
import torch
import transformers
from huggingface_hub import ModelCard
from PIL import Image
from samples import picture, settings, write_folder

import thawtune
from thawtune.cli import main
from thawtune.trainables.methods.probe.solver import head_search
from thawtune.trainables.models.licences import licence_of
from thawtune.trainables.problems import calibration

pytestmark = pytest.mark.usefixtures("inline")
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 32}
WITHOUT = "import runpy, sys; sys.modules.update(dict.fromkeys({!r})); runpy.run_path('script.py')"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    noise = Image.fromarray(rng.integers(0, 255, (47, 63, 3), np.uint8))
    noise.save(root / "odd.png")
    noise.quantize(9).save(root / "palette.png", transparency=0)
    picture(0, rng, (1400, 900)).save(root / "large.jpg")
    (exif := Image.Exif())[274] = 6
    picture(1, rng, (70, 41)).save(root / "turned.jpg", exif=exif)
    picture(2, rng, (9, 14)).convert("L").save(root / "small.png")
    for name, (content, _) in odd_images.CASES.items():
        (root / name).write_bytes(content)
    return sorted(map(str, root.iterdir()))


@pytest.fixture(autouse=True)
def _with_a_temperature(monkeypatch):
    """So few images would not justify one."""
    monkeypatch.setattr(calibration, "safe_temperature", lambda *arguments: 0.7)


def shipped(images, folder, space=None, onnx=True, **changes):
    values = settings(images, space or {"probe": True}, **{"epochs": 1} | changes)
    said = thawtune.export(thawtune.run(values, folder / "run", quiet=True), folder / "model", onnx=onnx)
    return folder / "model", said


def scripts(folder):
    return re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)


def assert_as_predicted(printed, folder, paths):
    rows = [line.split("\t") for line in printed.splitlines()]
    found = [
        {"path": path, "label": label, "probability": float(share), "unknown": marks == ["unknown"]}
        for path, label, share, *marks in rows
    ]
    predicted = thawtune.load_model(folder, trust_code=True).predict(paths)
    assert found == [pytest.approx(prediction, abs=1e-4) for prediction in predicted]


@pytest.fixture
def check_scripts(monkeypatch, capsys):
    def check(folder, paths):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["script.py", *paths])
        for script in scripts(folder):
            assert "thawtune" not in script
            Path("script.py").write_text(script)
            capsys.readouterr()
            runpy.run_path("script.py")
            assert_as_predicted(capsys.readouterr().out, folder, paths)
        return len(scripts(folder))

    return check


def source(name, folder):
    configs = {
        "hf vit": lambda: transformers.ViTConfig(**VIT, intermediate_size=32),
        "hf bgr": lambda: transformers.Dinov2Config(**VIT),
        "hf dinov2": lambda: transformers.Dinov2Config(**VIT),
        "hf resnet": lambda: transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]
        ),
    }
    if name not in configs:
        return {"model": name} | ({} if ":" in name else {"weights": "none"})
    transformers.AutoModelForImageClassification.from_config(configs[name]()).save_pretrained(folder)
    processors = {"hf vit": transformers.ViTImageProcessor, "hf bgr": transformers.PPLCNetImageProcessor}
    processors.get(name, transformers.BitImageProcessor)().save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    return {"model": str(folder)}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "fit"),
    [
        ("test_resnet", "crop"),
        ("test_vit", "square"),
        ("hf vit", "crop"),
        ("hf dinov2", "crop"),
        ("hf bgr", "stretch"),
        ("hf resnet", "pad"),
        ("torchvision/shufflenet_v2_x0_5", "crop"),
        ("tiny:wide", "crop"),
        ("tiny:composer_model", "pad"),
    ],
)
def test_the_cards_scripts_give_what_predict_gives(images, awkward, tmp_path, check_scripts, name, fit):
    space, data = {"head_epoch": 0, "head_init": "random"}, {"image_size": 48, "fit": fit}
    folder, said = shipped(images, tmp_path, space, data=data, **source(name, tmp_path / "source"))
    assert check_scripts(folder, awkward) == 2
    card, model = (folder / "README.md").read_text(), thawtune.load_model(folder, trust_code=True)
    assert model.card.temperature != 1 and "calibration error from" in said
    assert ("needs your code" in card) == ("needs your code" in said) == name.startswith("tiny:")
    assert ("`cc-by-nc-4.0`" in card) == name.startswith("hf") and str(tmp_path) not in card
    safetensors.torch.save(model.network.state_dict())  # which refuses weights in another memory layout
    assert name == "tiny:composer_model" or b"thawtune" not in pickle.dumps(model.network)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("test_resnet", "quadratic"),
        ("test_vit", "linear"),
        ("hf dinov2", "quadratic"),
        ("torchvision/shufflenet_v2_x0_5", "linear"),
        ("tiny:composer_model", "quadratic"),
    ],
)
def test_a_kernel_head_ships_as_it_was_validated(images, tmp_path, check_scripts, monkeypatch, name, kernel):
    choose = head_search._choose
    monkeypatch.setattr(
        head_search, "_choose", lambda *arguments: choose(*arguments[:3], [kernel], arguments[4])
    )
    named = source(name, tmp_path / "source")
    folder, said = shipped(images, tmp_path, {"probe": "kernel"}, data={"image_size": 48}, **named)
    assert "timm and transformers do not load it" in said
    paths = sorted(map(str, images.glob("val/*/*")))
    assert check_scripts(folder, paths) == 2
    model = thawtune.load_model(folder, trust_code=True)
    logits = model(torch.stack([model.preprocess(path) for path in paths])) * model.card.temperature
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(18) // 6).item()
    assert loss == pytest.approx(
        thawtune.load(tmp_path / "run").best_trial.best.metrics["val_loss"], abs=1e-3
    )
    assert model.card.kernel_head.kernel == kernel
    stored = safetensors.torch.load_file(folder / "backbone.safetensors")
    assert model.card.classifier in model.card.kernel_head.unread
    assert not {name.rpartition(".")[0] for name in stored} & set(model.card.kernel_head.unread)


@pytest.mark.parametrize("name", ["test_resnet", "hf dinov2"])
def test_no_library_loads_a_kernel_export_and_both_load_the_plain_one(images, tmp_path, name):
    folder, _ = shipped(
        images, tmp_path, {"probe": "kernel"}, onnx=False, **source(name, tmp_path / "source")
    )
    for load in (
        lambda: timm.create_model(f"local-dir:{folder}", pretrained=True),
        lambda: transformers.AutoModelForImageClassification.from_pretrained(folder),
        lambda: transformers.Dinov2ForImageClassification.from_pretrained(folder),
    ):
        with pytest.raises((OSError, ValueError)):
            load()
    with pytest.raises(thawtune.InputError, match="--plain"):
        thawtune.run(settings(images, model=str(folder)), tmp_path / "again")

    metrics = thawtune.load(tmp_path / "run").best_trial.best.metrics
    said = thawtune.export(tmp_path / "run", tmp_path / "plain", plain=True)
    assert f"{metrics['plain_accuracy']:.4f}, against {metrics['val_accuracy']:.4f} with the kernel" in said
    model = thawtune.load_model(tmp_path / "plain")
    assert model.evaluate(images)["accuracy"] == metrics["plain_accuracy"]
    path = str(next(images.glob("val/*/*")))
    (ours,) = model.predict(path)
    theirs = transformers.pipeline("image-classification", str(tmp_path / "plain"))(path)[0]
    assert (theirs["label"], theirs["score"]) == (ours["label"], pytest.approx(ours["probability"], abs=0.02))


def test_the_licence_survives_a_sweep_that_starts_from_an_export(images, tmp_path):
    first, _ = shipped(images, tmp_path / "1", onnx=False, **source("hf dinov2", tmp_path / "source"))
    second, _ = shipped(images, tmp_path / "2", onnx=False, model=str(first))
    header = ModelCard.load(second / "README.md").data
    assert (header.license, header.library_name) == ("cc-by-nc-4.0", "transformers")


@pytest.mark.thorough
def test_the_scripts_run_without_thawtune_and_the_onnx_one_without_torch_or_the_factory(
    images, awkward, tmp_path
):
    folder, _ = shipped(images, tmp_path)
    barred = (["thawtune"], ["thawtune", "torch", "tiny"])
    for script, names in zip(scripts(folder), barred, strict=True):
        (folder / "script.py").write_text(script)
        command = [sys.executable, "-c", WITHOUT.format(names), *awkward]
        path = {"PYTHONPATH": str(Path(tiny.__file__).parent)}
        printed = subprocess.run(command, cwd=folder, env=path, stdout=subprocess.PIPE, text=True, check=True)
        assert_as_predicted(printed.stdout, folder, awkward)

    import onnxruntime

    session, model = (
        onnxruntime.InferenceSession(folder / "model.onnx"),
        thawtune.load_model(folder, trust_code=True),
    )
    assert session.get_outputs()[0].shape == ["batch", 3]
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["image_size"] == 16
    batch = torch.randn(7, 3, 16, 16)
    assert session.run(None, {"images": batch.numpy()})[0] == pytest.approx(
        model(batch).detach().numpy(), abs=1e-3
    )


def test_deep_images_keep_their_scale_and_class_names_stay_text(tmp_path, check_scripts):
    root = write_folder(tmp_path / "images", 5, classes=("```<b>", "a\ab"))
    for path in root.glob("*/*"):
        Image.fromarray(np.asarray(Image.open(path).convert("L"), np.uint16) * 16).save(path)
    folder, _ = shipped(root, tmp_path, onnx=False)
    assert "Classes: ```` ```<b> ````, `a b`." in (folder / "README.md").read_text()
    model, paths = thawtune.load_model(folder, trust_code=True), sorted(map(str, root.glob("`*/*")))
    assert model.predict(np.asarray(Image.open(paths[0]), float))[0] == model.predict(paths[0])[0] | {
        "path": None
    }
    assert check_scripts(folder, paths) == 1


def test_an_opened_image_gives_what_its_file_gives(images, awkward, tmp_path):
    model = thawtune.run(settings(images, {"probe": True}), tmp_path, quiet=True).best_model()
    for path in (path for path in awkward if not path.endswith("large.jpg")):
        assert torch.equal(model.preprocess(Image.open(path)), model.preprocess(path)), path


TRAP = """
import pathlib, tiny
pathlib.Path(__file__).with_suffix(".ran").touch()
def network(config, classes):
    return tiny.Network(classes)
"""


def test_only_trust_imports_the_code_that_an_export_or_a_run_folder_names(images, tmp_path, capsys):
    (tmp_path / "trap.py").write_text(TRAP)
    folder, _ = shipped(images, tmp_path, onnx=False, model="trap:network", modules=str(tmp_path))
    (mark := tmp_path / "trap.ran").unlink()
    del sys.modules["trap"]
    run, model = str(tmp_path / "run"), str(folder)
    for command in ("predict", "evaluate"):
        assert main([command, model, str(images)]) == 2
        assert "the module 'trap'" in (said := capsys.readouterr().err) and "--trust-code" in said
    for command in (
        ["status"],
        ["best"],
        ["errors"],
        ["report"],
        ["compare", run],
        ["export", f"--to={model}2"],
    ):
        assert main([*command, run]) == 0
    passed = thawtune.load_model(folder, model=tiny.network).predict(images)
    assert not mark.exists()
    assert thawtune.load_model(folder, trust_code=True).predict(images) == passed and mark.exists()
    del sys.modules["trap"]


def test_the_temperature_reaches_both_heads_of_a_distilled_model(images, tmp_path):
    named = {"model": "deit_tiny_distilled_patch16_224", "weights": "none", "data": {"image_size": 16}}
    folder, _ = shipped(images, tmp_path, {"unfreeze_layers_max": 1}, onnx=False, **named)
    model, batch = thawtune.load_model(folder, trust_code=True), torch.randn(2, 3, 16, 16)
    trained = thawtune.load(tmp_path / "run").best_model()(batch)
    assert model.card.temperature != 1 and torch.allclose(
        model(batch) * model.card.temperature, trained, atol=1e-4
    )


def test_a_graph_that_computes_otherwise_is_refused_and_nothing_is_written(images, tmp_path):
    with pytest.raises(thawtune.ThawtuneError, match="onnxruntime gives other logits than PyTorch"):
        shipped(images, tmp_path, {"lr": 0.01}, model="tiny:moody")
    assert not (tmp_path / "model").exists()


def test_a_factory_that_cannot_be_imported_ships_as_onnx(images, awkward, tmp_path):
    folder, said = shipped(images, tmp_path, model=lambda config, classes: tiny.Network(classes))
    assert "load_model(folder, model=...)" in said
    (script,) = scripts(folder)
    assert "onnxruntime" in script


@pytest.mark.parametrize(
    ("name", "licence"),
    [
        ("facebook/dinov2-small", "apache-2.0"),
        ("convnextv2_atto.fcmae_ft_in1k", "cc-by-nc-4.0"),
        ("torchvision/resnet18", None),
        ("nobody/nothing", None),
    ],
)
def test_a_licence_is_the_publishers_or_unknown(name, licence):
    assert licence_of(name) == licence
