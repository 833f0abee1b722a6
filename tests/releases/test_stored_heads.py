"""What 0.6.0 stored opens whole: kernel heads for classes, tags and numbers, a sample, and their exports."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file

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


def test_a_new_export_of_its_rbf_head_leaves_out_the_images_and_answers_much_alike():
    assert "solved again from an RBF head" in thawtune.export("numbers_fit", "again", trust_code=True)
    assert "support" not in load_file("again/head.safetensors")
    rows = thawtune.load_model("again", trust_code=True).predict(TEST_IMAGES)
    expected = [row["values"]["grams"] for row in EXPECTED["numbers"]["export"]]
    assert [row["values"]["grams"] for row in rows] == pytest.approx(expected, abs=130)  # half its interval


def test_a_fit_carries_its_rbf_head_on_without_the_images():
    rows = Path("numbers.csv").read_text().splitlines()
    Path("new.csv").write_text("\n".join(row.rsplit(",", 2)[0] for row in (rows[0], *rows[50:])))
    own = {"model": "small:network", "space": {"probe": "kernel", "image_size": 16}}
    results = thawtune.fit("new.csv", "second", "1m", start_from="numbers_export", quiet=True, **own)
    kept = next(trial for trial in results.trials if trial.config.get("keep_head"))
    assert kept.status == "completed" and kept.best.kernel_head.startswith("a quadratic")
