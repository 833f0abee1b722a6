import json
import subprocess
import sys

import pytest
import torch
from samples import settings, write_folder
from trials import differing

import thawtune
from thawtune.cli import main
from thawtune.search.export.weight_average import Averager
from thawtune.trainables.inference.validation import Validator

pytestmark = pytest.mark.usefixtures("inline")
PLAIN_LOAD = """
import json, pathlib, sys
import safetensors.torch, timm, torch, torchvision
from PIL import Image
from torchvision import transforms as t

folder, card = sys.argv[1], json.load(open(sys.argv[1] + "/model.json"))
name, classes = card["model"], len(card["classes"])
if "/" in name:
    model = torchvision.models.get_model(name.partition("/")[2], num_classes=classes)
else:
    model = timm.create_model(name, num_classes=classes)
model.load_state_dict(safetensors.torch.load_file(folder + "/model.safetensors"))
size = card["image_size"]
normalise = t.Normalize(card["mean"], card["std"])
prepare = t.Compose([t.Resize(size), t.CenterCrop(size), t.ToTensor(), normalise])
paths = sorted(pathlib.Path(sys.argv[2]).rglob("*.png"))
images = torch.stack([prepare(Image.open(path)) for path in paths])
print(json.dumps([model.eval()(images).softmax(1).amax(1).tolist(), "thawtune" in sys.modules]))
"""
PREDICT = """
import sys
from thawtune.cli import main
assert main(["predict", *sys.argv[1:], "--json", "--trust-code"]) == 0
assert not {"ray", "composer"} & set(sys.modules)
"""


def python(code, *arguments):
    return json.loads(
        subprocess.run([sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE, check=True).stdout
    )


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["test_resnet", "torchvision/shufflenet_v2_x0_5"])
def test_plain_libraries_load_an_export_with_its_head_folded_in(images, tmp_path, name):
    space = {"head_epoch": 0, "head_init": "random", "unfreeze_from_epoch": -1}
    results = thawtune.run(settings(images, space, model=name, weights="none"), tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model", calibrate=False)
    probabilities, imported = python(PLAIN_LOAD, tmp_path / "model", images / "val")
    unfolded = [prediction["probability"] for prediction in results.best_model().predict(images / "val")]
    assert probabilities == pytest.approx(unfolded, abs=5e-3) and not imported


@pytest.fixture(scope="module")
def results(images, tmp_path_factory, inline):
    space = {"lr": [0.004, 0.005, 0.006], "head_epoch": [None, 0], "unfreeze_layers_max": 3}
    values = settings(images, space, epochs=4, precision="bf16", search={"metric": "loss"})
    return thawtune.run(values, tmp_path_factory.mktemp("run"), quiet=True)


def test_predict_reproduces_the_score_without_ray_or_composer(results, images, tmp_path):
    thawtune.export(results, tmp_path)
    predictions = python(PREDICT, tmp_path, images / "val")
    right = [prediction["label"] == prediction["path"].split("/")[-2] for prediction in predictions]
    assert sum(right) / 18 == results.best_trial.best.metrics["val_accuracy"]
    with pytest.raises(thawtune.InputError, match="is not empty"):
        thawtune.export(results, tmp_path)


def test_the_exported_sweep_file_reruns_the_winner(results, tmp_path):
    thawtune.export(results, tmp_path / "model")
    (rerun,) = thawtune.run(tmp_path / "model/sweep.yaml", tmp_path / "rerun", quiet=True).trials
    assert (rerun.config, rerun.values) == (results.best_config, results.best_trial.values)


@pytest.mark.parametrize("kind", ["soup", "swa"])
def test_an_average_never_validates_below_the_winner_and_says_what_went_in(results, images, tmp_path, kind):
    said = thawtune.export(results, tmp_path, **{kind: True})
    origin, model = (
        json.loads((tmp_path / "model.json").read_text())["origin"],
        thawtune.load_model(tmp_path, trust_code=True),
    )
    paths = sorted((images / "val").rglob("*.png"))
    labels = torch.tensor([model.classes.index(path.parent.name) for path in paths])
    loss = torch.nn.functional.cross_entropy(
        model(torch.stack([model.preprocess(path) for path in paths])) * model.card.temperature, labels
    )
    assert loss.item() == pytest.approx(origin["value"], abs=5e-3)  # which was scored in bf16
    assert model.evaluate(images)["uncalibrated_loss"] == pytest.approx(origin["value"], abs=1e-3)
    assert origin["calibration"]["temperature"] == model.card.temperature != 1
    assert origin["value"] <= results.best_trial.best_value
    assert all(f"trial {part['trial']} at epoch {part['epoch']}" in said for part in origin["ingredients"])


@pytest.mark.parametrize(("value", "counts"), [(0.0, (6, 3)), (99.0, (1, 1))])
def test_averages_are_kept_only_where_they_help(results, monkeypatch, value, counts):
    monkeypatch.setattr(Validator, "value", lambda self, model: value)
    assert (len(Averager(results).soup().ingredients), len(Averager(results).swa().ingredients)) == counts


def test_an_average_gets_new_batch_norm_statistics_in_trained_layers_alone(results, monkeypatch):
    monkeypatch.setattr(Validator, "value", lambda self, model: 0.0)
    winner, average = results.best_trial, Averager(results).swa()
    mean = thawtune.average_state_dicts([results.weights(winner, epoch) for epoch in winner.history[-3:]])
    changed = {name for name in differing(average.weights, mean) if not name.startswith("fc")}
    statistics = ("running_mean", "running_var", "num_batches_tracked")
    assert changed == {f"{norm}.{name}" for norm in ("neck.2", "blocks.1.bn") for name in statistics}


def test_any_trial_with_weights_is_exported_and_trains_again(results, images, tmp_path, capsys):
    worst = results.top(9)[-1]
    assert main(["export", results.folder.location, "--to", str(tmp_path), "--trial", str(worst.trial)]) == 0
    assert f"Exported trial {worst.trial} at epoch {worst.best_epoch}" in capsys.readouterr().out
    loss = thawtune.load_model(tmp_path, trust_code=True).evaluate(images)["uncalibrated_loss"]
    assert loss == pytest.approx(worst.best_value, abs=5e-3) != results.best_trial.best_value
    assert thawtune.run(tmp_path / "sweep.yaml", tmp_path / "again", quiet=True)[0].values == worst.values


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"trial": 6}, "There is no trial 6. The sweep has trials 0 to 5"),
        ({"trial": 1, "soup": True}, "Choose one of"),
        ({"precision": 95}, "such as 0.95 or 95%"),
    ],
)
def test_a_bad_option_writes_nothing(results, tmp_path, options, words):
    with pytest.raises(thawtune.InputError, match=words):
        thawtune.export(results, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_without_the_extra_onnx_is_refused_with_the_command_that_installs_it(results, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(thawtune.InputError, match=r"pip install '.\[onnx\]'"):
        thawtune.export(results, tmp_path, onnx=True)


@pytest.mark.matrix
@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize(("per_group", "is_found"), [(1, True), (30, False)])
def test_an_exports_threshold_counts_groups(tmp_path, inline, per_group, is_found, refit):
    write_folder(tmp_path / "images", 90, tint=55)
    paths = sorted(tmp_path.glob("images/*/*"))
    rows = [f"{path},{path.parent.name},{number // per_group}" for number, path in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    own = {"model": "tiny:colours", "space": {"probe": "kernel", "image_size": 16}}
    results = thawtune.fit(tmp_path / "labels.csv", tmp_path / "run", "1m", quiet=True, **own)
    said = thawtune.export(results, tmp_path / "model", refit=refit)
    assert ("No threshold was found" not in said) == is_found
    assert ("which count as 3 unrelated ones" not in said) == is_found
