"""Image sizes, augmentations and learning rates that follow the backbone, in any sweep."""

import json
import random

import pytest
import tiny
import torch
from samples import curves, settings, sweep_file
from torch import nn

import thawtune
from thawtune import api
from thawtune.cli import main
from thawtune.search.setup.preparation import prepare
from thawtune.search.strategies.fit.preparation import prepare_fit
from thawtune.search.strategies.sweep.recipes import recipes_of
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend import cuda_build
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.inference import runtime_latency
from thawtune.trainables.io.storage import Folder

pytestmark = pytest.mark.usefixtures("inline")


def run(values, out):
    return thawtune.run(values, out, quiet=True)


@pytest.mark.matrix
@pytest.mark.parametrize("model", ["test_vit", "test_resnet"])
def test_a_searched_size_and_augment_train_as_they_do_under_data(images, tmp_path, model):
    named = {"model": model, "weights": "none", "epochs": 2}
    both = run(
        settings(images, {"image_size": [16, 32], "augment": ["standard", "strong"]}, **named),
        tmp_path / "all",
    )
    assert len({str(curve) for curve in curves(both).values()}) == 4
    for trial in both.trials:
        alone = run(settings(images, data=trial.tuned_config, **named), tmp_path / str(trial.trial))
        assert [e.metrics for e in alone.trials[0].history] == [e.metrics for e in trial.history]
    assert both.best_model().card.image_size == both.best_config["image_size"]
    thawtune.export(both, tmp_path / "model", soup=True)
    again = run(tmp_path / "model/sweep.yaml", tmp_path / "again")
    assert again.best_trial.values == both.best_trial.values


def test_a_size_that_a_model_cannot_take_is_refused_before_any_trial(images, tmp_path):
    values = settings(images, {"image_size": [64, 16]}, model="torchvision/alexnet", weights="none")
    with pytest.raises(thawtune.InputError, match="alexnet does not run on 16 pixels"):
        run(values, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def scaled(size):
    def build(config, classes):
        model = tiny.Network(classes)
        for weight in (p for p in model.parameters() if p.dim() > 1):
            nn.init.constant_(weight, size)
        return model

    build.__name__ = f"weights_of_{size}"
    return build


def without_batch_norm(config, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.LayerNorm(8), nn.Linear(8, classes))


def test_the_default_space_and_the_recipes_follow_each_backbone(images):
    models = [without_batch_norm, scaled(0.25), scaled(0.03)]
    prepared = prepare(*api.resolve(settings(images, model=models) | {"space": None, "search": {}}))
    space, rng = Sweep(**prepared.sweep.plain()).full_space, random.Random(0)
    configs = [space.build(lambda key, domain: domain.draw(rng), 3) for _ in range(300)]
    for (name, *_), low in zip(prepared.models, (4e-5, 2e-3, 2.5e-4), strict=True):
        rates = [config.lr for config in configs if config.model == name]
        assert low <= min(rates) < 1.2 * low and 4 * low < max(rates) <= 5 * low
    recipes = recipes_of(prepared.job("", Folder("."), Allocation(1, 0, None, 1)))
    assert [config.lr for config in recipes.values()] == [2e-3, 4e-5, 6e-5]


def test_changing_one_key_of_the_default_space_keeps_the_suited_rates_and_a_start_widens_them(images):
    changes = ["model=tiny:network", f"modules={tiny.__file__.rpartition('/')[0]}", "data.image_size=16"]
    changes += ["space.batch_size=8", "search.start_with=[{lr: 0.009}]"]
    prepared = prepare(*api.resolve(images, changes))
    lr, suited = prepared.sweep.full_space.domains["lr"], prepared.models["tiny:network", 16, 1].rates.range
    assert (lr.min, lr.max) == (suited.min, 0.009) and suited.max < 0.009


def test_the_estimate_grows_with_the_work_and_foresees_the_disk(images, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path / "cache"))
    file = sweep_file(tmp_path, settings(images, {"lr": [0.01, 0.02]}, model="test_resnet", weights="none"))

    def estimate(*changes):
        assert main(["plan", str(file), "--json", *(f"--set={change}" for change in changes)]) == 0
        return json.loads(capsys.readouterr().out)["estimate"]

    small = estimate()
    assert main(["run", str(file), "--out", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("Expect about ")
    for folder, key in (("run", "run_folder_bytes"), ("cache", "cache_bytes")):
        used = sum(path.stat().st_size for path in (tmp_path / folder).rglob("*") if path.is_file())
        assert 0.6 < small[key] / used < 1.6, key
    assert estimate("epochs=900")["seconds"] > 2 * small["seconds"]
    assert estimate("epochs=900", "search.time_budget=10s")["seconds"] <= 30


def test_plan_warns_of_resources_that_run_refuses_and_of_a_key_that_nothing_reads(images, tmp_path, capsys):
    values = settings(images, {"custom": {"zoom": [1, 2]}}, model="test_resnet", weights="none")
    values["resources"] = {"cpus": 999}
    assert main(["plan", str(sweep_file(tmp_path, values))]) == 0
    printed = capsys.readouterr().out
    assert "a trial asks for 999 CPU" in printed and "Nothing reads space.custom.zoom" in printed


def test_a_probe_of_a_distilled_model_scores_as_its_exported_model_does(images, tmp_path, inline):
    model = "deit_tiny_distilled_patch16_224"
    values = settings(images, {"probe": True}, model=model, weights="none", epochs=1)
    values["data"]["image_size"] = 32
    results = thawtune.run(values, tmp_path, quiet=True)
    network, paths = results.best_model(), sorted(images.glob("val/*/*"))
    labels = torch.tensor([results.classes.index(path.parent.name) for path in paths])
    loss = nn.functional.cross_entropy(network(torch.stack(list(map(network.preprocess, paths)))), labels)
    assert results.best_trial.best.metrics["val_loss"] == pytest.approx(loss.item(), rel=0.02)


@pytest.mark.thorough
def test_with_a_gpu_a_fits_driver_times_its_models_in_a_child(images, monkeypatch):
    monkeypatch.setattr(cuda_build, "best_device", lambda: "cuda")
    monkeypatch.setattr(runtime_latency, "pytorch_latency", None)  # in this process alone
    values = {key: settings(images)[key] for key in ("model", "modules")} | {"space": {"image_size": 16}}
    prepared = prepare_fit(*api.resolve_fit(images, values, {}), Compute("cpu", 1, 1))
    assert [info.latency > 0 for info in prepared.models.values()] == [True]
