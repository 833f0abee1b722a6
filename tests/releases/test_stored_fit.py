"""What 0.3.0 stored opens whole: a fit of a model of transformers', whose folder is gone, and its export."""

import json
from pathlib import Path
from unittest.mock import ANY

import pytest
from samples import CLASSES, write_folder

import thawtune

pytestmark = pytest.mark.usefixtures("inline", "in_a_copy")
RELEASE = Path(__file__).with_name("0.3.0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
PREDICTIONS = [
    p | {"probability": pytest.approx(p["probability"], abs=1e-5), "unknown": ANY}
    for p in EXPECTED["predictions"]
]


def test_a_fit_reads_as_it_did():
    results = thawtune.load("fitted")
    assert [trial.role for trial in results.trials] == EXPECTED["roles"]
    assert (results.best_trial.config, results.refit.test) == (EXPECTED["best_config"], EXPECTED["test"])
    assert results.best_config.items() >= EXPECTED["best_config"].items()
    *sentences, estimate, on_test = results.verdict().sentences
    assert sentences == EXPECTED["verdict"] and estimate.startswith("On new images")
    assert "lies outside that interval" in on_test


def test_its_refit_and_its_export_predict_as_they_did():
    assert thawtune.load("fitted").best_model().predict("images/val") == PREDICTIONS
    rows = thawtune.load_model("export").predict("images/val")
    assert rows == PREDICTIONS and {row["unknown"] for row in rows} == {None}


def test_it_searches_on():
    before = thawtune.load("fitted").trials
    after = thawtune.resume("fitted", trials=2, quiet=True)
    assert [trial.changed(place=None) for trial in after.trials[: len(before)]] == before
    new = after.trials[len(before) :]
    assert new[0].best.kernel_head and new[-1].role == "searched" and new[-1].history and after.refit


def test_a_plain_resume_deletes_nothing():
    files = set(Path("fitted").glob("[ci]*/*"))
    thawtune.resume("fitted", quiet=True)
    assert files and files <= set(Path("fitted").glob("[ci]*/*"))


@pytest.mark.thorough
def test_a_fit_goes_on_from_its_export(tmp_path, inline):
    for seed, split in enumerate(("train", "val"), start=8):
        write_folder(tmp_path / "new" / split, 8, seed, classes=(*CLASSES, "more blue"))
    own = {"weights": "none", "space": {"probe": True}, "resources": {"cpus": 1, "gpus": 0}}
    results = thawtune.fit(tmp_path / "new", tmp_path / "run", "1m", start_from="export", quiet=True, **own)
    assert results[0].config["image_size"] == thawtune.load_model("export").card.image_size
    assert results.against_earlier().added == ["more blue"]
