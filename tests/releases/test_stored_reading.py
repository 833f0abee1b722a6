"""What 0.5.0 stored keeps its split and its pixels, though its data would be read otherwise today."""

import json
import os
import re
import runpy
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest

import thawtune

pytestmark = pytest.mark.usefixtures("inline", "in_a_copy")
RELEASE = Path(__file__).with_name("0.5.0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def as_released(name):
    """Only what is loaded from a run folder can tell unknown images."""
    unknown = ANY if name == "refit" else None
    return [
        row | {"probability": pytest.approx(row["probability"], abs=1e-5), "unknown": unknown}
        for row in EXPECTED[name]
    ]


def test_its_models_predict_as_they_did():
    assert thawtune.load_model("export").predict("images") == as_released("export")
    assert thawtune.load("fitted").best_model().predict("images") == as_released("refit")
    assert thawtune.load_model("factory_export", trust_code=True).predict("images") == as_released(
        "factory_export"
    )


def test_a_new_export_of_its_fit_and_that_cards_script_decode_as_it_was_trained(monkeypatch, capsys):
    thawtune.export("fitted", "again")
    assert thawtune.load_model("again").predict("images") == as_released("refit")
    (script,) = re.findall(r"```python\n(.*?)```", Path("again/README.md").read_text(), re.DOTALL)
    Path("script.py").write_text(script)
    monkeypatch.setattr(sys, "argv", ["script.py", *(f"../{row['path']}" for row in EXPECTED["refit"])])
    monkeypatch.chdir("again")
    runpy.run_path("../script.py")
    printed = [float(line.split("\t")[2]) for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx([row["probability"] for row in EXPECTED["refit"]], abs=1e-4)


def test_an_interrupted_grid_goes_on_with_its_split_its_pixels_and_its_rate():
    thawtune.resume("interrupted", trials=1, quiet=True)
    results = thawtune.resume("interrupted", trials=2, quiet=True)  # from the records of this release
    assert (results.classes, results.record.images) == (EXPECTED["classes"], EXPECTED["images"])
    assert {(trial.config["lr"], trial.config["legacy_fit"]) for trial in results.trials} == {(1e-3, "mine")}
    for trial, expected in zip(results.trials, EXPECTED["uninterrupted"], strict=True):
        for epoch, values in zip(trial.history, expected, strict=True):
            assert epoch.metrics | {"train_loss": epoch.train_loss} == pytest.approx(values, abs=2e-3)


def test_its_fit_keeps_its_validation_images():
    os.remove("fitted/inputs/validation.json")
    thawtune.resume("fitted", time_budget="1h", quiet=True)
    names = json.loads(Path("fitted/inputs/validation.json").read_text())["names"]
    assert list(map(os.path.relpath, names)) == EXPECTED["validation"]


def test_its_export_finds_the_images_that_it_was_validated_on():
    values = thawtune.load_model("factory_export", trust_code=True).evaluate(
        "images.zip", "val", overrides=["data.val_fraction=0.3"]
    )
    assert values["images"] == EXPECTED["images"]["val"] and "chosen on these images" in " ".join(
        values["notes"]
    )
