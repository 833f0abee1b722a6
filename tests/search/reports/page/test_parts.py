"""The mistakes and their thumbnails, as a report holds them."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from records import trial_with
from samples import settings, write_folder

import thawtune
from thawtune.cli import main
from thawtune.search.reports.page import mistake_pictures, mistakes_part
from thawtune.search.reports.page.status_part import seconds_by_role
from thawtune.trainables.problems.class_report import confusions
from thawtune.trainables.problems.class_scores import ClassScores

pytestmark = pytest.mark.usefixtures("inline")
UNTRAINED = {"lr": 1e-9}


def parts_of(report):
    return json.loads(re.search(r'id="parts">(.*?)</script>', Path(report).read_text())[1])


def pixels(picture):
    return np.asarray(picture.convert("RGB").resize((8, 8)), float)


def thumbnail(part):
    return pixels(Image.open(io.BytesIO(base64.b64decode(part["src"].partition(",")[2]))))


def test_confusions_go_by_count_and_their_images_by_loss():
    labels, predicted = np.array([0, 0, 1, 2, 2, 2]), np.array([1, 0, 0, 1, 1, 2])
    scores = ClassScores(
        ids=np.arange(10, 16),
        labels=labels,
        predicted=predicted,
        in_top5=np.ones(6, bool),
        loss=np.array([2, 0, 9, 1, 3, 0.0]),
    )
    assert confusions(scores) == [(2, 1, [14, 13]), (1, 0, [12]), (0, 1, [10])]


def test_thumbnails_are_the_images_that_the_model_gets_wrong_though_one_was_skipped(tmp_path):
    images = write_folder(tmp_path / "images", 20, classes=[f"class {n:02}" for n in range(16)])
    for path in (images / "class 00").glob("00[0-5].png"):
        path.write_bytes(path.read_bytes()[:200])  # its header is whole
    results = thawtune.run(settings(images, UNTRAINED, epochs=1), tmp_path / "run", quiet=True)
    assert results.record.images["val"] < 16 * 4
    parts, model = parts_of(thawtune.report(results)), results.best_model()
    assert parts["mistakes"]["count"] == len(parts["images"]["by_id"]) == len(results.errors()) > 0
    matrix = parts["mistakes"]["matrix"]
    worst = parts["mistakes"]["groups"][0]
    row, column = (matrix["classes"].index(worst[key]) for key in ("true", "predicted"))
    assert len(matrix["classes"]) == 15 and matrix["counts"][row][column] == worst["count"]
    for pair in parts["mistakes"]["groups"]:
        for part in (parts["images"]["by_id"][str(sample)] for sample in pair["samples"]):
            assert Path(part["name"]).parent.name == results.classes[pair["true"]]
            assert model.predict(part["name"])[0]["label"] == results.classes[pair["predicted"]]
            assert np.abs(thumbnail(part) - pixels(Image.open(part["name"]))).mean() < 6


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["zip", "webdataset", "ffcv"])
def test_thumbnails_come_from_archives_and_packs(images, tmp_path, kind):
    if kind == "zip":
        path = shutil.make_archive(tmp_path / "images", "zip", images)
    else:
        if kind == "ffcv":
            pytest.importorskip("ffcv")
        path = str(tmp_path / "pack")
        assert main(["pack", str(images), "--to", path, "--format", kind, "--set", "data.image_size=32"]) == 0
    results = thawtune.run(settings(path, UNTRAINED, epochs=1), tmp_path / "run", quiet=True)
    parts = parts_of(thawtune.report(results))
    originals = {path: pixels(Image.open(path)) for path in images.glob("val/*/*")}
    assert parts["mistakes"]["groups"]
    for pair in parts["mistakes"]["groups"]:
        shown = thumbnail(parts["images"]["by_id"][str(pair["samples"][0])])
        nearest = min(originals, key=lambda path: np.abs(originals[path] - shown).mean())
        assert nearest.parent.name == results.classes[pair["true"]]


def test_images_are_left_out_when_asked_or_changed_or_gone(images, tmp_path):
    data, run = shutil.copytree(images, tmp_path / "images"), tmp_path / "run"
    thawtune.run(settings(data, UNTRAINED, epochs=1), run, quiet=True)
    assert parts_of(thawtune.report(run))["images"]["by_id"]
    assert main(["report", str(run), "--no-images"]) == 0
    text = json.dumps(parts := parts_of(run / "report.html"))
    assert parts["mistakes"]["groups"] and "base64" not in text and str(tmp_path) not in text
    Image.new("RGB", (9, 9)).save(data / "val/red/000.png")
    changed = parts_of(thawtune.report(run))["images"]
    shutil.rmtree(data)
    gone = parts_of(thawtune.report(run))["images"]
    assert changed["by_id"] == gone["by_id"] == {}
    assert "has changed since" in changed["note"] and "is gone" in gone["note"]


def test_past_its_limits_each_group_keeps_its_worst_and_a_report_says_what_it_lacks(
    images, tmp_path, monkeypatch
):
    results = thawtune.run(settings(images, UNTRAINED, epochs=1), tmp_path / "run", quiet=True)
    whole = parts_of(thawtune.report(results))["mistakes"]
    monkeypatch.setattr(mistakes_part, "_MAX_LISTED", 2 * len(whole["groups"]))
    monkeypatch.setattr(mistake_pictures, "_MAX_HELD", len(whole["groups"]))
    parts = parts_of(thawtune.report(results))
    for group, before in zip(parts["mistakes"]["groups"], whole["groups"], strict=True):
        assert (group["count"], group["samples"][:2]) == (before["count"], before["samples"][:2])
        assert ["src" in parts["images"]["by_id"][str(sample)] for sample in group["samples"][:2]] == [
            True,
            False,
        ]
    assert (
        len(parts["images"]["by_id"]) < whole["count"] and "dashboard` shows all" in parts["images"]["note"]
    )


def test_phases_share_the_time_in_which_they_ran_side_by_side():
    def ran(role, start, end, **more):
        trial = trial_with(0, [0.5], role=role)
        epoch = trial.best.model_copy(update={"finished_at": end, "seconds": end - start} | more)
        return trial.changed(history=(epoch,))

    trials = [
        ran("probe", 100, 110),
        ran("probe", 100, 104),
        ran("recipe", 106, 112),
        ran("searched", 120, 123),
    ]
    trials.append(ran("searched", 0, 50, reused=True))
    assert seconds_by_role(trials) == {"probe": 6 + 2, "recipe": 2 + 2, "searched": 3}
