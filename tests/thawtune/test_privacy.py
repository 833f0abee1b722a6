"""A user's images, labels and paths reach no other user and no export."""

import os
import stat
import tempfile
from pathlib import Path

import pytest
import safetensors.numpy
import safetensors.torch
import timm
import torch
import transformers
from samples import settings, write_folder

import thawtune
from thawtune.cli import main
from thawtune.spaces.cache_folder import cache_folder
from thawtune.trainables.io.access import allowed_mode
from thawtune.trainables.methods.probe.solver import head_search

pytestmark = pytest.mark.usefixtures("inline")


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def public():
    """A folder that all may enter, unlike pytest's own."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)


@pytest.mark.parametrize("exists", [False, True])
def test_the_node_cache_is_its_owners_alone(public, images, monkeypatch, exists):
    monkeypatch.setenv("THAWTUNE_CACHE", str(public))
    if exists:
        (public / "v1").mkdir(0o755)
    thawtune.inspect(images)
    assert [mode(path) for path in (public, *public.iterdir())] == [0o755, 0o700]


def test_users_who_share_a_place_for_the_cache_each_get_a_folder(public, monkeypatch):
    monkeypatch.setenv("THAWTUNE_CACHE", str(public))
    cache_folder()
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    with pytest.raises(
        thawtune.StorageError, match="v1-54321 belongs to another user"
    ):  # as it is made by us
        cache_folder()


@pytest.mark.parametrize(
    ("closed", "to", "folders", "files"),
    [
        ("", 0o755, 0o755, 0o644),
        ("", 0o700, 0o700, 0o600),
        ("", 0o750, 0o750, 0o640),
        ("photos/red", 0o700, 0o700, 0o600),
    ],
)
def test_no_output_is_more_open_than_the_images_that_it_shows(public, closed, to, folders, files):
    photos = write_folder(public / "home/photos", 10, tint=0)
    (public / "home" / closed).chmod(to)
    results = thawtune.run(settings(photos, epochs=1), public / "run", quiet=True)
    thawtune.report(results, public / "report.html")
    thawtune.inspect(photos, public / "inspect.html")
    thawtune.audit(photos, public / "audit", model="tiny:colours", image_size=32)
    thawtune.export(results, public / "model")
    model = [str(public / "model"), "--trust-code"]
    assert main(["pack", str(photos), "--to", str(public / "pack")]) == 0
    assert main(["explain", *model, str(photos / "red/000.png"), "--to", str(public / "maps")]) == 0
    assert main(["predict", *model, str(photos), "--csv", str(public / "answers.csv")]) == 0
    assert {mode(public / name) for name in ("run", "audit", "pack", "maps")} == {folders}
    assert {mode(public / name) for name in ("report.html", "inspect.html", "answers.csv")} == {files}


def test_a_resume_closes_a_run_folder_whose_data_has_been_closed(public):
    photos = write_folder(public / "photos", 5)
    thawtune.run(settings(photos, epochs=1), public / "run", quiet=True)
    (photos / "red/000.png").chmod(0o600)
    thawtune.resume(public / "run", quiet=True)
    assert mode(public / "run") == 0o700


def test_a_link_is_as_closed_as_its_target_and_another_group_gains_nothing(public):
    (public / "closed").mkdir(0o750)
    (public / "closed/photo").touch()
    (public / "link").symlink_to(public / "closed/photo")
    assert allowed_mode([str(public / "link")], os.getegid()) == 0o770
    assert allowed_mode([str(public / "link")], os.getegid() + 1) == 0o700
    assert allowed_mode(["s3://bucket/shard.tar"], os.getegid()) == 0o700


def local_model(kind, folder):
    if kind == "transformers":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
        transformers.ViTForImageClassification(config).save_pretrained(folder)
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    if kind == "timm":
        timm.models.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return "tiny:network" if kind == "factory" else str(folder)


@pytest.mark.matrix
@pytest.mark.parametrize("probe", [True, "kernel"])
@pytest.mark.parametrize("kind", ["factory", "timm", "transformers"])
def test_an_export_holds_no_path_yet_finds_them_on_its_own_machine(tmp_path, monkeypatch, kind, probe):
    photos = write_folder(tmp_path / "secret clinic", 8)
    (tmp_path / "base").mkdir()
    values = settings(
        photos, {"probe": probe}, model=local_model(kind, tmp_path / "base"), data={"image_size": 32}
    )
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    model = tmp_path / "model"
    thawtune.export(results, model, onnx=True)
    for file in model.iterdir():
        for text in (tmp_path.name, "secret clinic", str(Path(__file__).parents[1]), "site-packages"):
            assert text.encode() not in file.read_bytes(), file.name
    again = thawtune.run(model / "sweep.yaml", tmp_path / "again", quiet=True)
    assert again.best_trial.best_value == results.best_trial.best_value
    expected = thawtune.load_model(model, trust_code=True).predict(photos)

    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path / "another machine"))
    assert thawtune.load_model(model, trust_code=True).predict(photos) == expected
    with pytest.raises(thawtune.InputError, match=r"Give them: --set data\.path=PATH"):
        thawtune.run(model / "sweep.yaml", tmp_path / "elsewhere")
    given = [f"--set=data.path={photos}", f"--set=model={values['model']}"]
    assert main(["run", str(model / "sweep.yaml"), "--out", str(tmp_path / "elsewhere"), *given]) == 0


def test_nor_does_it_hold_a_list_of_excluded_images(images, tmp_path):
    results = thawtune.run(
        settings(images, epochs=1, data={"exclude": ["train/red/001.png"]}), tmp_path / "run"
    )
    thawtune.export(results, tmp_path / "model")
    assert "001.png" not in (tmp_path / "model/sweep.yaml").read_text()
    assert thawtune.run(tmp_path / "model/sweep.yaml", tmp_path / "again").record.images["train"] == 32


def test_no_row_of_an_export_is_an_images_features(tmp_path, monkeypatch):
    choose = head_search._choose
    monkeypatch.setattr(head_search, "_choose", lambda *given: choose(*given[:3], ["quadratic"], given[4]))
    photos = write_folder(tmp_path / "photos", 40)
    named = {"model": "test_resnet", "weights": "none", "data": {"image_size": 48}}
    thawtune.export(
        thawtune.run(settings(photos, {"probe": "kernel"}, **named), tmp_path / "run"), tmp_path / "model"
    )
    features = torch.from_numpy(thawtune.load_model(tmp_path / "model").embed(photos))
    tensors = safetensors.torch.load_file(tmp_path / "model/head.safetensors")
    rows = torch.cat(
        [t.float() for t in tensors.values() if t.dim() == 2 and t.shape[1] == features.shape[1]]
    )
    cosines = torch.nn.functional.normalize(rows) @ features.T
    seen = safetensors.numpy.load_file(tmp_path / "model/seen_images.safetensors")["trained"].tolist()
    assert seen == sorted(seen)  # and so not by class
    assert len(rows) <= len(features) / 2 and cosines.abs().max() < 0.95
