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


def probabilities(export):
    predictions = thawtune.load_model(export, trust_code=True).predict(
        RELEASE.with_name("0.1.2") / "images/val"
    )
    return [prediction["probability"] for prediction in predictions]


def test_its_export_predicts_as_it_did():
    assert probabilities("export") == pytest.approx(EXPECTED["probabilities"], abs=1e-4)


def test_a_new_export_differs_only_by_the_temperature_that_12_images_do_not_bear_out():
    thawtune.export("run", "again")
    old, new = (Path(name, "model.json") for name in ("export", "again"))
    card = json.loads(new.read_text())
    assert card["temperature"] == 1
    card["temperature"] = json.loads(old.read_text())["temperature"]
    new.write_text(json.dumps(card))
    assert probabilities("again") == pytest.approx(EXPECTED["probabilities"], abs=1e-4)
