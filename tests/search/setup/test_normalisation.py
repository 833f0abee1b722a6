"""`data.mean` and `data.std`, from the settings to the export."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from samples import settings, sweep_file
from torch import nn

import thawtune
from thawtune import Data, InputError, api
from thawtune.cli import main
from thawtune.search.setup.preparation import prepare

pytestmark = pytest.mark.usefixtures("inline")
GIVEN = {"mean": [0.2, 0.4, 0.6], "std": 0.5}


def named(images, space=None, **data):
    return settings(
        images, space, model="test_resnet", weights="none", epochs=1, data={"image_size": 32} | data
    )


@pytest.fixture(scope="module")
def export(images, tmp_path_factory, inline):
    folder = tmp_path_factory.mktemp("normalised")
    results = thawtune.run(named(images, {"kept_depth": 0.75}, **GIVEN), folder / "run", quiet=True)
    thawtune.export(results, folder / "model")
    return folder / "model"


@pytest.mark.parametrize("given", [0.5, [0.5], (0.5, 0.5, 0.5), np.full(3, 0.5), torch.tensor(0.5), "0.5"])
def test_one_number_stands_for_all_three_colours(given):
    assert Data(path=".", mean=given, std=given).std == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"mean": [123.7, 116.3, 103.5]}, "data.mean: is for pixels from 0 to 1. Divide by 255"),
        ({"mean": [0.5, 0.5]}, "data.mean: must be one number, or three"),
        ({"mean": -0.5}, "data.mean: must be greater than or equal to 0"),
        ({"std": 0}, "data.std: must be greater than 0"),
    ],
)
def test_values_that_cannot_be_meant_are_refused(given, words):
    with pytest.raises(InputError, match=words):
        Data(path=".", **given)


def test_a_fit_does_not_put_them_on_its_own_candidates(images):
    with pytest.raises(InputError, match="has to be told which model"):
        api.resolve_fit(Data(path=images, mean=0.5), {}, {})


def test_plan_shows_them(images, tmp_path, capsys):
    assert main(["plan", str(sweep_file(tmp_path, settings(images, data={"mean": GIVEN["mean"]})))]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["mean", "0.2", "0.4", "0.6"] in rows
    assert ["std", "0.229", "0.224", "0.225"] in rows


def test_the_export_of_a_truncated_model_has_them_also_for_timm(export):
    white = thawtune.load_model(export).preprocess(Image.new("RGB", (40, 40), "white"))
    assert white[:, 0, 0].tolist() == pytest.approx([1.6, 1.2, 0.8])
    for_timm = json.loads((export / "config.json").read_text())["pretrained_cfg"]
    assert (for_timm["mean"], for_timm["std"]) == (GIVEN["mean"], [0.5] * 3)


def test_a_sweep_that_starts_from_the_export_keeps_them(images, export):
    prepared = prepare(*api.resolve(named(images) | {"start_from": export}))
    assert {(info.mean, info.std) for info in prepared.models.values()} == {((0.2, 0.4, 0.6), (0.5,) * 3)}


@pytest.mark.parametrize("space", [{}, {"probe": "inner"}])
def test_nothing_that_was_cached_for_other_values_is_used(images, tmp_path, monkeypatch, space):
    def loss(name, cache, **data):
        monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path / cache))
        results = thawtune.run(named(images, space, **data), tmp_path / name, quiet=True)
        return results.best_trial.best.metrics["val_loss"]

    assert loss("usual", "shared") != loss("given", "shared", **GIVEN) == loss("alone", "own", **GIVEN)


class WithATower(nn.Module):
    def __init__(self, classes):
        super().__init__()
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.SiglipVisionConfig(image_size=16, patch_size=8, **sizes)
        self.tower = transformers.SiglipVisionModel(config)
        self.fc = nn.Linear(8, classes)

    def forward(self, images):
        return self.fc(self.tower(images).pooler_output)


@pytest.mark.parametrize(("data", "notes"), [({}, 1), (GIVEN, 0)])
def test_a_tower_of_transformers_from_a_factory_gets_a_note_unless_they_are_given(images, data, notes):
    values = settings(images, model=lambda config, classes: WithATower(classes), data=data)
    warnings = prepare(*api.resolve(values)).warnings
    assert sum("get ImageNet's mean and deviation. data.mean" in warning for warning in warnings) == notes
