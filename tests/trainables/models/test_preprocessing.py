"""Our network on our pixels gives the features that each library gives on its own."""

import argparse

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from samples import picture, settings
from scenes import scene
from trials import Rig

import thawtune
from thawtune.search.analysis.results import model_card
from thawtune.spaces.augmentation import NO_AUGMENTATION
from thawtune.spaces.config import TrialConfig
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.models import builder

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 8,
    "image_size": 64,
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for path in (root / split / name / "0.png" for split in ("train", "val") for name in "ab"):
        path.parent.mkdir(parents=True)
        image = picture(0, rng, (190, 150))
        image.paste(picture(1, rng, (5, 4)).resize((60, 48), 0), (60, 50))  # edges show the interpolation
        image.save(path)
    return root


def entering(classifier, forward):
    seen = []
    with classifier.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0])), torch.no_grad():
        forward()
    return seen[0][0].flatten()


def assert_same_features(rig, theirs, their_pixels, photos):
    """In a worker and in the model that is shipped."""
    context, (info,) = WorkerContext(rig.job), rig.job.models.values()
    input_spec, name = rig.job.sweep.input_spec(rig.config), info.layers.classifier
    network = context.new_network(info, TrialConfig.of(rig.config)).eval()
    ((_, pixels),) = context.images("val", input_spec._replace(augmentation=NO_AUGMENTATION))(
        [np.array([0])], None
    )
    card = model_card(rig.prepared.record(""), rig.config, "fp32", False, None)
    shipped = ImageModel(card, network.state_dict())
    assert torch.equal(shipped.preprocess(photos / "val/a/0.png"), pixels[0])
    expected = entering(theirs.eval().get_submodule(name), lambda: theirs(their_pixels))
    for ours in (network, shipped.network):
        found = entering(ours.get_submodule(name), lambda ours=ours: ours(pixels))
        assert (found - expected).norm() < 1e-3 * expected.norm()
    return pixels


def first(photos):
    return torchvision.datasets.folder.pil_loader(photos / "val/a/0.png")


def settled(model, size):
    """Random BatchNorm statistics would let the input fade away before the classifier."""
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.nn.functional.interpolate(torch.randn(4, 3, 5, 5), size, mode="bicubic"))
    return model


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["resnet18", "googlenet", "inception_v3", "efficientnet_v2_l"])
def test_torchvision(name, photos, tmp_path, monkeypatch):
    weights = torchvision.models.get_model_weights(name).DEFAULT
    extra = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    state = settled(torchvision.models.get_model(name, **extra), 299 if extra else 96).state_dict()
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *arguments, **settings: state)
    own = weights.transforms(**{"crop_size": 96, "resize_size": 96} if name == "efficientnet_v2_l" else {})
    rig = Rig(
        photos, tmp_path, model=f"torchvision/{name}", cache=False, data={"image_size": own.crop_size[0]}
    )
    theirs = torchvision.models.get_model(name, weights=weights)
    assert_same_features(rig, theirs, own(first(photos))[None], photos)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("fbnetc_100", {}),
        ("test_resnet", {"interpolation": "bicubic", "crop_pct": 0.8}),
        ("test_vit", {"crop_mode": "squash", "crop_pct": 0.9}),
    ],
)
def test_timm(name, inputs, photos, tmp_path):
    model = timm.create_model(name, pretrained_cfg_overlay=inputs)
    size, source = model.pretrained_cfg["input_size"][-1], tmp_path / "source"
    timm.models._hub.save_for_hf(settled(model, size), source, safe_serialization=True)
    theirs = timm.create_model(f"local-dir:{source}", pretrained=True)
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(first(photos))[None]
    rig = Rig(photos, tmp_path, model=str(source), cache=False, data={"image_size": size})
    assert (assert_same_features(rig, theirs, pixels, photos) - pixels).abs().max() < 0.04


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.ViTImageProcessor(size={"height": 64, "width": 64}),
        lambda: transformers.BitImageProcessor(size={"shortest_edge": 73}, crop_size=64),
        lambda: transformers.DeiTImageProcessor(size={"height": 72, "width": 72}, crop_size=64),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.875),
    ],
    ids=["stretch", "crop", "stretch and crop", "crop_pct"],
)
def test_transformers(processor, photos, tmp_path):
    theirs, source = (
        transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)),
        tmp_path / "source",
    )
    for part in (theirs, own := processor()):
        part.save_pretrained(source)
    pixels = own(first(photos), return_tensors="pt")["pixel_values"]
    rig = Rig(photos, tmp_path, model=str(source), cache=False, data={"image_size": 64})
    assert (assert_same_features(rig, theirs, pixels, photos) - pixels).abs().max() < 0.04


PROCESSORS = {
    "MobileViT": {"size": {"shortest_edge": 72}, "crop_size": 64},
    "PPLCNet": {"resize_short": 73, "crop_size": 64},
    "Perceiver": {"size": {"height": 64, "width": 64}, "crop_size": 73},
    "Levit": {"size": {"shortest_edge": 64}, "crop_size": 64},
    "Siglip": {"size": {"height": 64, "width": 64}},
    "CLIP": {"size": {"shortest_edge": 64}, "crop_size": 64},
    "Beit": {"size": {"height": 64, "width": 64}, "do_center_crop": False},
    "PoolFormer": {"size": {"shortest_edge": 64}, "crop_size": 64},
    "EfficientNet": {"size": {"height": 64, "width": 64}, "resample": 2},
    "MobileNetV2": {"size": {"shortest_edge": 73}, "crop_size": 64},
}


def with_processor(family, folder, **changes):
    processor = getattr(transformers, f"{family}ImageProcessor")(**PROCESSORS.get(family, {}) | changes)
    for part in (transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)), processor):
        part.save_pretrained(folder)
    return processor


@pytest.mark.matrix
@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize("family", PROCESSORS)
def test_each_familys_input_is_that_of_its_own_processor_in_a_worker_and_in_an_export(
    family, images, tmp_path
):
    picture = scene(0, (22, 16)).resize((220, 160), 3)
    picture = Image.blend(picture, scene(1, (55, 44)).resize(picture.size, 3), 0.5)
    theirs = with_processor(family, tmp_path / "source")(picture, return_tensors="pt")["pixel_values"][0]
    values = settings(images, {"probe": True}, model=str(tmp_path / "source"), data={"image_size": 64})
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model")
    model = thawtune.load_model(tmp_path / "model")
    exported = transformers.AutoImageProcessor.from_pretrained(tmp_path / "model")
    one_pixel = theirs.diff(dim=2).abs().mean()
    for ours in (model.preprocess(picture), exported(picture, return_tensors="pt")["pixel_values"][0]):
        assert (ours - theirs).abs().mean() < 0.8 * one_pixel
    loss = model.evaluate(images)["uncalibrated_loss"]
    assert loss == pytest.approx(results.best_trial.best.metrics["val_loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("family", "changes", "why"),
    [
        ("Siglip2", {}, "its output is not a picture"),
        ("MobileViT", {"size": {"shortest_edge": 48}}, "more than resize and crop"),
    ],
)
def test_an_input_that_we_cannot_match_is_refused(family, changes, why, images, tmp_path):
    with_processor(family, tmp_path / "source", **changes)
    with pytest.raises(thawtune.InputError, match=f"cannot prepare images as {family}.*{why}"):
        Rig(images, tmp_path, model=str(tmp_path / "source"))


def test_torchvisions_vit_gets_resampled_positions_at_another_size(monkeypatch):
    def small(name, image_size):
        return torchvision.models.VisionTransformer(image_size, 16, 1, 2, 8, 8)

    state = small("", 64).state_dict()
    monkeypatch.setattr(torchvision.models, "get_model", small)
    monkeypatch.setattr(torchvision.models.ViT_B_16_Weights, "get_state_dict", lambda *a, **k: state)
    ours = builder.build("torchvision/vit_b_16", None, 2, 32, pretrained=True).encoder.pos_embedding
    assert torch.equal(ours, timm.layers.resample_abs_pos_embed(state["encoder.pos_embedding"], [2, 2]))


@pytest.mark.usefixtures("inline")
def test_fit_square_keeps_the_whole_centre_and_shares_no_epoch_with_the_models_own_crop(images, tmp_path):
    values = settings(images, model="test_resnet", weights="none", epochs=1)
    own = thawtune.run(values, tmp_path / "own", quiet=True)
    values["data"]["fit"] = "square"
    square = thawtune.run(values, tmp_path / "square", quiet=True, reuse=tmp_path / "own")
    assert own.best_model().card.resize == (0.95, "bilinear", False)
    assert (square.best_model().card.resize, square.epochs_reused) == ((1.0, "bilinear", False), 0)


def test_a_checkpoint_of_timms_training_script_loads_as_timm_loads_it(images, tmp_path):
    plain, averaged = (timm.create_model("test_resnet").state_dict() for _ in range(2))
    checkpoint = {"state_dict": plain, "state_dict_ema": averaged, "args": argparse.Namespace(lr=0.1)}
    torch.save(checkpoint, file := tmp_path / "model_best.pth.tar")
    (ours,) = Rig(images, tmp_path, model="test_resnet", weights=str(file)).prepared.networks.values()
    assert torch.equal(ours.conv1[0].weight, timm.models.load_state_dict(str(file))["conv1.0.weight"])


def test_a_file_for_another_size_gets_the_position_embedding_that_timm_would_give_it(images, tmp_path):
    file = str(tmp_path / "vit.safetensors")
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), file)
    rig = Rig(images, tmp_path, model="test_vit", weights=file, data={"image_size": 48})
    theirs = timm.create_model("test_vit", True, pretrained_cfg_overlay={"file": file}, img_size=48)
    (network,) = rig.prepared.networks.values()
    assert torch.equal(network.pos_embed, theirs.pos_embed)
