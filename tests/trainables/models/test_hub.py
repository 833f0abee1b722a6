"""Models of transformers and timm from folders, with random weights, and their exports."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image
from samples import settings, skip_unless_downloaded, write_folder
from saved_models import CONFIGS, MEAN, STD, plain_probabilities, saved
from servers import free_port
from trials import Rig

import thawtune
from thawtune import api
from thawtune.search.setup.preparation import prepare
from thawtune.trainables.models import hub

pytestmark = pytest.mark.usefixtures("inline")
PARTLY_FROZEN = {"unfreeze_layers_initial": 2, "unfreeze_layers_max": 2, "head_epoch": 1}


@pytest.mark.matrix
@pytest.mark.parametrize("kind", [*CONFIGS, "test_resnet", "test_vit"])
def test_a_folders_model_trains_at_another_size_and_its_own_library_loads_the_export(images, tmp_path, kind):
    source = saved(kind, tmp_path / "source")
    values = settings(images, PARTLY_FROZEN, model=source, epochs=2, data={"image_size": 48})
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    (info,) = results.record.models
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


@pytest.mark.matrix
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
    ours = prepare(*api.resolve(settings(images, model=source, data={"image_size": 32}))).networks[
        source, 32, 1
    ]
    theirs, pixels = transformers.AutoModel.from_pretrained(source), torch.randn(1, 3, 32, 32)
    assert torch.equal(ours.eval().dinov2(pixels).last_hidden_state, theirs(pixels).last_hidden_state)


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_position_embeddings_are_resampled_once_with_antialiasing_and_exported(images, tmp_path, kind):
    source = saved(kind, tmp_path / "source")
    native = transformers.AutoModel.from_pretrained(source).embeddings.position_embeddings.detach()
    grid = native[:, 1:].reshape(1, 4, 4, -1).permute(0, 3, 1, 2)
    values = settings(images, {"probe": True, "image_size": [16, 24]}, model=source)
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    for trial in results.trials:
        side = trial.config["image_size"] // 8
        patches = torch.nn.functional.interpolate(grid, side, mode="bicubic", antialias=True)
        thawtune.export(results, folder := tmp_path / f"model {side}", trial=trial.trial)
        exported = transformers.AutoModel.from_pretrained(folder).embeddings.position_embeddings
        assert torch.allclose(exported, torch.cat([native[:, :1], patches.flatten(2).mT], 1), atol=1e-7)
    sizes = sorted(
        path.stat().st_size
        for path in (tmp_path / "run/inputs").glob("*.safetensors")
        if path.stem != "fingerprints"
    )
    assert len(sizes) == 3 and 10 * sizes[1] < sizes[2]  # the other weights are stored once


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


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "hf-hub:timm/resnet18.a1_in1k"])
def test_a_downloaded_model_serves_by_its_name(tmp_path, name):
    skip_unless_downloaded(name)
    values = settings(
        write_folder(tmp_path / "images", 5), {"probe": True}, model=name, data={"image_size": 42}
    )
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    (info,) = results.record.models
    assert (info.rates.full, info.std) == (4e-5 if "dino" in name else 2e-3, (0.229, 0.224, 0.225))
    assert results.best_trial.status == "completed"


def test_an_unknown_repository_is_refused_by_name(images):
    with pytest.raises(thawtune.InputError, match="nobody/nothing is not a folder with a readable config"):
        prepare(*api.resolve(settings(images, model="nobody/nothing")))


@pytest.fixture
def hub_at(tmp_path, monkeypatch):
    """Points the hub's client, with an empty cache, at a port of this machine."""

    def point(port):
        address = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    return point


def test_a_hub_that_never_answers_is_asked_once_for_all_candidates(images, tmp_path, hub_at, monkeypatch):
    monkeypatch.setattr(hub, "_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub_at(silent.getsockname()[1])
        with pytest.raises(thawtune.InputError, match="cannot be reached"):
            thawtune.fit(images, tmp_path / "run", "10h")
        silent.settimeout(0.1)
        silent.accept()[0].close()
        with pytest.raises(TimeoutError):
            silent.accept()


def cached_without_its_processor(folder):
    repository, commit = folder / "models--someone--vit", "0" * 40
    snapshot = Path(saved("vit", repository / "snapshots" / commit))
    (snapshot / "preprocessor_config.json").unlink()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return repository / ".no_exist" / commit


def test_a_processor_that_cannot_be_fetched_is_not_replaced_by_imagenets_figures(images, tmp_path, hub_at):
    known_to_be_missing = cached_without_its_processor(tmp_path / "hub")
    hub_at(free_port())
    with pytest.raises(
        thawtune.InputError, match=r"preprocessor_config\.json of someone/vit, .* cannot be fetched"
    ):
        prepare(*api.resolve(settings(images, model="someone/vit")))
    known_to_be_missing.mkdir(parents=True)
    for name in ("preprocessor_config.json", "processor_config.json"):
        (known_to_be_missing / name).touch()
    (warning,) = prepare(*api.resolve(settings(images, model="someone/vit"))).warnings
    assert "has no preprocessor_config.json" in warning
