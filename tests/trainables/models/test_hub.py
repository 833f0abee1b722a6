"""Models of transformers and timm from folders, with random weights, and their exports."""

import json
import shutil

import pytest
import timm
import torch
import transformers
from PIL import Image
from samples import settings, skip_unless_downloaded, write_folder
from trials import Rig

import thawtune
from thawtune import api
from thawtune.search.setup.preparation import prepare

pytestmark = pytest.mark.usefixtures("inline")
SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "patch_size": 8,
    "image_size": 32,
}
CONFIGS = {
    "dinov2": lambda: transformers.Dinov2Config(**SMALL),
    "vit": lambda: transformers.ViTConfig(**SMALL, intermediate_size=32),
    "resnet": lambda: transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2]),
    "convnext": lambda: transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 2]),
}
MEAN, STD = [0.4, 0.5, 0.6], [0.3, 0.25, 0.2]
PARTLY_FROZEN = {"unfreeze_layers_initial": 2, "unfreeze_layers_max": 2, "head_epoch": 1}


def saved(kind, folder):
    torch.manual_seed(0)
    if kind.startswith("test_"):
        model = timm.create_model(kind, pretrained_cfg_overlay={"mean": MEAN, "std": STD})
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    else:
        transformers.AutoModelForImageClassification.from_config(CONFIGS[kind]()).save_pretrained(folder)
        processor = transformers.ViTImageProcessor if kind == "vit" else transformers.BitImageProcessor
        processor(image_mean=MEAN, image_std=STD).save_pretrained(folder)
    return str(folder)


def plain_probabilities(folder, picture):
    """As a program without thawtune gets them."""
    if "architecture" in json.loads((folder / "config.json").read_text()):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model.pretrained_cfg["label_names"], model(prepare(picture)[None]).softmax(1)[0]
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt")
    return list(model.config.id2label.values()), model(**inputs).logits.softmax(1)[0]


@pytest.mark.parametrize("kind", [*CONFIGS, "test_resnet", "test_vit"])
def test_a_folders_model_trains_at_another_size_and_its_own_library_loads_the_export(images, tmp_path, kind):
    source = saved(kind, tmp_path / "source")
    values = settings(images, PARTLY_FROZEN, model=source, epochs=2, data={"image_size": 48})
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    (info,) = results.record.models.values()
    assert (info.mean, info.std) == (pytest.approx(MEAN, abs=1e-4), pytest.approx(STD, abs=1e-4))
    assert len(info.cuts) == len(info.layers.blocks) - 1 >= 3
    shutil.rmtree(source)
    thawtune.export(tmp_path / "run", tmp_path / "model")
    ours = thawtune.load_model(tmp_path / "model")
    right = [p["label"] == p["path"].split("/")[-2] for p in ours.predict(images / "val")]
    assert sum(right) / len(right) == results.best_trial.best_value
    # 63 x 48 leaves an odd margin, which the two libraries round in opposite directions.
    picture = Image.effect_noise((63, 48), 80).convert("RGB")
    classes, theirs = plain_probabilities(tmp_path / "model", picture)
    assert classes == results.classes
    rounding = 5e-4 if kind == "vit" else 1e-5  # it stretches the picture, with torchvision in Pillow's place
    assert torch.allclose(theirs, ours(ours.preprocess(picture)[None]).softmax(1)[0], atol=rounding)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet"])
def test_cached_output_trains_as_images_do(images, tmp_path, kind):
    source = saved(kind, tmp_path / "source")
    rigs = [
        Rig(images, tmp_path, PARTLY_FROZEN, model=source, epochs=2, cache=cache) for cache in (True, False)
    ]
    cached, plain = ([report.metrics["val_loss"] for report, _ in rig.train()] for rig in rigs)
    assert cached == pytest.approx(plain, abs=1e-4)


def test_the_starting_network_has_the_folders_weights(images, tmp_path):
    source = saved("dinov2", tmp_path / "source")
    ours = prepare(*api.resolve(settings(images, model=source))).networks[source]
    theirs, pixels = transformers.AutoModel.from_pretrained(source), torch.randn(1, 3, 16, 16)
    assert torch.equal(ours.dinov2(pixels).last_hidden_state, theirs(pixels).last_hidden_state)


def test_a_relative_folder_is_found_beside_the_sweep_file(images, tmp_path):
    saved("vit", tmp_path / "models/mine")
    file = tmp_path / "sweep.yaml"
    file.write_text(
        json.dumps(settings(images, model="models/mine", search={"start_with": {"model": "models/mine"}}))
    )
    sweep, _ = api.resolve(file)
    assert sweep.model_names == [sweep.start_with[0]["model"]] == [str(tmp_path / "models/mine")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "needs code from its repository"),
        ({"model_type": "bert"}, "no image classifier of the type 'bert'"),
        ({"num_hidden_layers": 6}, "do not fit its config.json"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused_and_none_of_its_code_runs(images, tmp_path, changes, message):
    source = saved("vit", tmp_path)
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(thawtune.InputError, match=message):
        prepare(*api.resolve(settings(images, model=source)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "hf-hub:timm/resnet18.a1_in1k"])
def test_a_downloaded_model_serves_by_its_name(tmp_path, name):
    skip_unless_downloaded(name)
    values = settings(
        write_folder(tmp_path / "images", 5), {"probe": True}, model=name, data={"image_size": 42}
    )
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    (info,) = results.record.models.values()
    assert (info.rates.full, info.std) == (4e-5 if "dino" in name else 2e-3, (0.229, 0.224, 0.225))
    assert results.best_trial.status == "completed"


def test_an_unknown_repository_is_refused_by_name(images):
    with pytest.raises(thawtune.InputError, match="nobody/nothing is no folder with a readable config"):
        prepare(*api.resolve(settings(images, model="nobody/nothing")))
