"""What 0.4.0 stored opens whole: scores with logits, the list of their images, and a calibrated export."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import thawtune

RELEASE = Path(__file__).with_name("0.4.0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    monkeypatch.syspath_prepend(RELEASE.with_name("0.1.2"))
    yield
    sys.modules.pop("small", None)


def test_its_errors_are_listed_without_the_data():
    errors = thawtune.load("run").errors()
    assert errors == [pytest.approx(expected) for expected in EXPECTED["errors"]] != []


def test_its_export_and_a_new_one_predict_as_it_did():
    thawtune.export("run", "again")
    for name in ("export", "again"):
        predictions = thawtune.load_model(name, trust_code=True).predict(
            RELEASE.with_name("0.1.2") / "images/val"
        )
        assert [p["probability"] for p in predictions] == pytest.approx(EXPECTED["probabilities"], abs=1e-4)
