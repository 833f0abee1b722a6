"""What 0.6.0 stored opens whole: kernel heads for classes, tags and numbers, a sample, and their exports."""

import json
import shutil
from pathlib import Path

import pytest

import thawtune

pytestmark = pytest.mark.usefixtures("inline", "in_a_copy")
RELEASE = Path(__file__).with_name("0.6.0")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
TEST_IMAGES = [f"images/{number}.png" for number in range(57, 72)]
each_task = pytest.mark.parametrize("task", ["classes", "tags", "numbers"])


def nearly(value):
    if isinstance(value, dict):
        return {key: nearly(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(nearly, value))
    return pytest.approx(value, rel=1e-5, abs=1e-4) if isinstance(value, float) else value


@each_task
def test_its_exports_and_its_refits_predict_as_they_did(task):
    model = thawtune.load_model(f"{task}_export", trust_code=True)
    assert model.predict(TEST_IMAGES) == nearly(EXPECTED[task]["export"])
    refit = thawtune.load(f"{task}_fit").best_model()
    assert refit.predict(TEST_IMAGES) == nearly(EXPECTED[task]["refit"])


@each_task
def test_its_fits_resume_and_read_as_they_did(task):
    results = thawtune.resume(f"{task}_fit", quiet=True)
    found = {
        "head": results.refit.kernel_head,
        "value": results.best_trial.best_value,
        "test": results.refit.test,
        "errors": len(results.errors()),
    }
    assert found == {key: EXPECTED[task][key] for key in found}
    assert Path(thawtune.report(results)).exists()


@each_task
def test_its_exports_know_the_images_that_they_have_trained_on(task):
    model = thawtune.load_model(f"{task}_export", trust_code=True)
    assert "has trained on these images" in " ".join(model.evaluate(f"{task}.csv", "train")["notes"])


def test_half_a_grid_on_a_sample_goes_on_as_it_would_have():
    results = thawtune.resume("half", trials=2, quiet=True)
    assert results.record.images == EXPECTED["images"]
    for trial, expected in zip(results.trials, EXPECTED["uninterrupted"], strict=True):
        for epoch, values in zip(trial.history, expected, strict=True):
            assert epoch.metrics | {"train_loss": epoch.train_loss} == pytest.approx(values, abs=2e-3)


def test_a_stored_dataset_of_numbers_trains_on_without_its_source():
    shutil.rmtree("images")
    results = thawtune.resume("from_dataset", trials=2, quiet=True)
    assert results.metric == "val_r2"
    assert [trial.status for trial in results.trials] == ["completed", "completed"]


def test_its_pack_has_the_tags_and_the_split_of_its_table():
    packed = thawtune.inspect("pack")
    listed = thawtune.inspect("tags.csv", overrides=["data.task=multilabel"])
    assert packed["task"] == "multilabel"
    assert (packed["classes"], packed["images"]) == (listed["classes"], listed["images"])
