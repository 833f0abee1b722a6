"""Fits on more images than their search can use."""

import shutil
import time

import pytest
import tiny
from catalogs import catalog_of
from samples import settings, write_folder
from scenes import scene
from tinted import write_task

import thawtune
from thawtune import api
from thawtune.search.store.image_list import ImageList
from thawtune.search.strategies.fit import sizes as fit_sizes
from thawtune.search.strategies.fit.phases.refit import RefitWinner
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.pack import write_pack
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.methods.probe import feature_reader
from thawtune.trainables.methods.probe.solver import head_search

pytestmark = pytest.mark.usefixtures("inline")
TINY = {
    "model": "tiny:network",
    "modules": tiny.__file__.rpartition("/")[0],
    "space": {"image_size": 16, "probe": "kernel"},
    "resources": {"cpus": 1, "gpus": 0},
    "precision": "fp32",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("many") / "images", 150)


@pytest.fixture
def many(original, tmp_path, monkeypatch):
    """450 images, of which a fit of an hour can afford 60 for its search and 30 to validate on."""
    monkeypatch.setattr(fit_sizes, "_ALWAYS_READ", 100)
    monkeypatch.setattr(fit_sizes, "sample_size", lambda seconds, *_: int(seconds / 60))
    return shutil.copytree(original, tmp_path / "images")


def fit(data, out, **changes):
    return thawtune.fit(thawtune.Data(path=data, val_limit=30), out, "1h", quiet=True, **TINY | changes)


def test_the_search_reads_its_sample_and_the_refit_the_rest(many, tmp_path, monkeypatch):
    names = set()
    read = Entry.read
    monkeypatch.setattr(Entry, "read", lambda entry: names.add(entry.name) or read(entry))
    searched = fit(many, tmp_path / "search", refit=False)
    assert (len(names), searched.record.images) == (90, {"train": 60, "val": 30})
    assert (fit(many, tmp_path / "run").refit.images, len(names)) == (450, 450)
    thawtune.export(tmp_path / "run", tmp_path / "model")
    notes = thawtune.load_model(tmp_path / "model", trust_code=True).evaluate(many)["notes"]
    assert "The model has trained on these images, so its scores are too high." in notes


@pytest.mark.thorough
def test_an_unreadable_file_beyond_the_sample_is_named(many, tmp_path, capsys):
    sampled = {entry.name for entry in list_data(thawtune.Data(path=many, sample=200)).entries}
    broken = next(path for path in sorted(many.glob("*/*")) if str(path) not in sampled)
    broken.write_text("no image")
    assert fit(many, tmp_path / "run").refit.images == 449
    assert f"Skipping 1 unreadable beyond the sample: {broken}" in capsys.readouterr().err


def test_the_winners_sweep_file_trains_on_the_same_sample(many, tmp_path):
    fitted = fit(many, tmp_path / "run", refit=False)
    again = thawtune.run(tmp_path / "run/sweep.yaml", tmp_path / "again", quiet=True)
    assert again.record.data_fingerprint == fitted.record.data_fingerprint
    assert again.best_trial.best_value == fitted.best_trial.best_value


def test_more_time_adds_images_and_new_files_do_not_disturb_a_resume(many, tmp_path):
    first = fit(many, tmp_path / "run", refit=False)
    for number in range(20):
        scene(number).save(many / "red" / f"new {number}.png")
    moved = many.rename(tmp_path / "moved")
    resumed = thawtune.resume(tmp_path / "run", time_budget="4h", data=moved, quiet=True)
    assert [trial.config.get("train_limit") for trial in resumed.trials] == [None, 240]
    assert resumed.record.data_fingerprint == first.record.data_fingerprint
    assert len(resumed.errors()) == round(30 * (1 - resumed.best_trial.best_value))

    added = ImageList.read_added(Folder(tmp_path / "run")).images
    scene(99).save(moved / added[0].name)
    with pytest.raises(thawtune.InputError, match=f"1 changed \\({added[0].name}\\)"):
        thawtune.resume(tmp_path / "run", time_budget="5h", quiet=True)


def test_a_sweeps_train_limit_may_reach_past_its_sample(many, tmp_path, monkeypatch):
    values = settings(many, {"train_limit": [40, 200], "probe": True}, data={"sample": 100}, epochs=1)
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    thawtune.export(results, tmp_path / "model", trial=1)
    notes = thawtune.load_model(tmp_path / "model", trust_code=True).evaluate(many)["notes"]
    assert notes[0].startswith("The model has trained on 200 of these 450 images")


def test_a_kernel_heads_refit_leaves_out_the_images_that_it_has_no_time_for(many, tmp_path, monkeypatch):
    monkeypatch.setattr(head_search, "CHOSEN_ON", 60)
    monkeypatch.setattr(head_search, "MAX_LANDMARKS", 90)
    monkeypatch.setattr(feature_reader, "STREAMED_ROWS", 64)
    monkeypatch.setattr(RefitWinner, "_until", lambda step, plan: time.time())
    results = fit(many, tmp_path / "run")
    assert 90 + 24 < results.refit.images <= 90 + 30 + 64
    assert results.best_model().evaluate(many)["accuracy"] > 0.7


def test_the_sample_grows_with_the_workers_and_few_images_are_all_read(images):
    sweep, _ = api.resolve_fit(images, {}, {"time_budget": "6m"})
    sizes = [
        fit_sizes.default_sample(sweep, Compute("cpu", workers, 1), 10**6) for workers in (1, 2, 8, 32, 500)
    ]
    assert sizes == [1720, 1720, 3440, 6880, 6880]
    assert fit_sizes.default_sample(sweep, Compute("cpu", 2, 1), 5000) is None


@pytest.mark.parametrize(
    ("nodes", "is_dedicated", "ddp_scale"),
    [([{"CPU": 16, "GPU": 4}], True, 4), ([{"CPU": 1}] * 3, False, 3), ([{"CPU": 8}], True, 1)],
    ids=["a machine's GPUs", "a cluster's CPUs", "a machine's cores, which take threads"],
)
def test_a_refit_may_take_every_worker(images, nodes, is_dedicated, ddp_scale):
    resources = {"gpus": 0.25} if "GPU" in nodes[0] else {}
    compute = Compute.of(api.resolve_fit(images, {"resources": resources}, {})[0], nodes, is_dedicated)
    assert compute.ddp_scale == ddp_scale and (ddp_scale == 1 or compute.ddp_allocation.gpus in (0, 1))


@pytest.mark.matrix
@pytest.mark.parametrize("source", ["zip", "shards", "multilabel", "regression"])
def test_every_source_and_task_is_sampled_refitted_and_reopened(many, tmp_path, source):
    if source == "zip":
        data = shutil.make_archive(tmp_path / "images", "zip", many)
    elif source == "shards":
        data = tmp_path / "pack"
        write_pack(catalog_of(many, val_fraction=0.05), thawtune.Data(path=many), Folder(data), ffcv=False)
    else:
        data = write_task(tmp_path / "task", source, (420, 30))
    results = fit(data, tmp_path / "run")
    assert results.record.images["train"] < 120 and results.refit.images >= 440
    assert thawtune.resume(tmp_path / "run", quiet=True).refit == results.refit
