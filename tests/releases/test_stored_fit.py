"""What 0.3.0 stored opens whole: a fit of a model of transformers', whose folder is gone, and its export."""

import json
from pathlib import Path

import pytest

import thawtune

pytestmark = pytest.mark.usefixtures("inline", "in_a_copy")
RELEASE = Path(__file__).with_name("0.3.0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
PREDICTIONS = [
    p | {"probability": pytest.approx(p["probability"], abs=1e-5)} for p in EXPECTED["predictions"]
]


def test_a_fit_reads_as_it_did():
    results = thawtune.load("fitted")
    assert [trial.role for trial in results.trials] == EXPECTED["roles"]
    assert (results.best_trial.config, results.refit.test) == (EXPECTED["best_config"], EXPECTED["test"])
    assert results.best_config.items() >= EXPECTED["best_config"].items()
    assert results.verdict().sentences == EXPECTED["verdict"]


def test_its_refit_and_its_export_predict_as_they_did():
    assert thawtune.load("fitted").best_model().predict("images/val") == PREDICTIONS
    assert thawtune.load_model("export").predict("images/val") == PREDICTIONS


def test_it_searches_on():
    before = thawtune.load("fitted").trials
    after = thawtune.resume("fitted", trials=2, quiet=True)
    assert after.trials[:-1] == before and after.trials[-1].history and after.refit is not None
