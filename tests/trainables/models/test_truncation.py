"""Networks without their last stages or blocks, and their exports."""

import pytest
import torch
from PIL import Image
from samples import settings
from saved_models import CONFIGS, plain_probabilities, saved
from trials import Rig

import thawtune
from thawtune import api
from thawtune.search.setup.preparation import prepare
from thawtune.spaces.errors import InputError

pytestmark = pytest.mark.usefixtures("inline")
KINDS = [*CONFIGS, "test_resnet", "test_vit"]
QUICK_KINDS = ("dinov2", "test_resnet")


def sweep_of(images, source, **space):
    space = {"kept_depth": 0.6, "unfreeze_layers_initial": 2} | space
    return settings(images, space, model=source, epochs=1, data={"image_size": 48})


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=() if k in QUICK_KINDS else pytest.mark.thorough) for k in KINDS]
)
def test_a_truncated_model_keeps_its_first_weights_and_its_own_library_loads_the_export(
    images, tmp_path, kind
):
    source = saved(kind, tmp_path / "source")
    prepared = prepare(*api.resolve(sweep_of(images, source, kept_depth=[0.6, 1])))
    short, whole = (prepared.networks[source, 48, depth].state_dict() for depth in (0.6, 1))
    assert set(short) < set(whole)
    assert all(torch.equal(short[name], whole[name]) for name in list(short)[: len(short) // 2])

    results = thawtune.run(sweep_of(images, source), tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model")
    ours = thawtune.load_model(tmp_path / "model")
    right = [row["label"] == row["path"].split("/")[-2] for row in ours.predict(images / "val")]
    assert sum(right) / len(right) == results.best_trial.best_value
    picture = Image.effect_noise((48, 48), 80).convert("RGB")
    _, theirs = plain_probabilities(tmp_path / "model", picture)
    assert torch.allclose(theirs, ours(ours.preprocess(picture)[None]).softmax(1)[0], atol=5e-4)


def test_depths_share_no_epoch(images, tmp_path):
    values = sweep_of(images, "test_resnet", kept_depth=[0.5, 0.75, 1]) | {"weights": "none"}
    results = thawtune.run(values, tmp_path, quiet=True)
    assert [trial.config["kept_depth"] for trial in results] == [0.5, 0.75, 1] and not results.epochs_reused
    assert [info.truncated_to for info in results.record.models] == [2, 3, None]


@pytest.mark.parametrize("model", ["tiny:network", "test_efficientnet"])
def test_a_model_that_cannot_be_truncated_is_refused_before_any_trial(images, tmp_path, model):
    with pytest.raises(InputError, match=f"space.kept_depth: {model} cannot be truncated"):
        Rig(images, tmp_path, {"kept_depth": 0.5}, model=model, weights="none")


@pytest.mark.parametrize("from_folder", [False, True])
def test_a_sweep_goes_on_from_a_truncated_export_at_its_depth(images, tmp_path, from_folder):
    source = saved("test_resnet", tmp_path / "source") if from_folder else "test_resnet"
    weights = {} if from_folder else {"weights": "none"}
    first = thawtune.run(sweep_of(images, source) | weights, tmp_path / "first", quiet=True)
    thawtune.export(first, tmp_path / "model")
    frozen = {"kept_depth": 1, "unfreeze_layers_max": 0}
    values = sweep_of(images, source, **frozen) | {"start_from": str(tmp_path / "model")}
    ours, theirs = (
        r.best_model().state_dict() for r in (thawtune.run(values, tmp_path / "second", quiet=True), first)
    )
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in ours if ".fc." not in f".{name}")
    with pytest.raises(InputError, match="would discard what the export of start_from has learnt"):
        thawtune.run(values | {"space": {"kept_depth": 0.3}}, tmp_path / "third", quiet=True)
