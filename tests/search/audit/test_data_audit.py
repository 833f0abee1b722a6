import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from samples import settings, write_folder

import thawtune
from thawtune.cli import main
from thawtune.trainables.data.sources.lister import list_data

QUICK = {"model": "tiny:colours", "image_size": 32}
ODD = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("audit") / "images"
    for seed, split in enumerate(("train", "val")):
        write_folder(root / split, 30, seed, classes=("=blue", "green", ODD), tint=55)
    (root / f"train/{ODD}/000.png").rename(root / "train/=blue/stray.png")
    Image.open(root / "val/green/001.png").resize((60, 48)).save(root / "train/green/copy.jpg", quality=70)
    return root


def snapshot(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def test_the_command_finds_both_faults_and_its_csv_leaves_them_out(root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before, command = snapshot(root), ["audit", str(root), "--model", "tiny:colours", "--image-size", "32"]
    assert main([*command, "--json"]) == 0
    values = json.loads(capsys.readouterr().out)
    first, (copy,) = values["suspect_labels"][0], values["near_duplicates"]
    assert (first["path"], first["suggested"], first["likely"]) == (
        f"{root}/train/=blue/stray.png",
        ODD,
        True,
    )
    assert (copy["path"], copy["original_path"]) == (
        f"{root}/train/green/copy.jpg",
        f"{root}/val/green/001.png",
    )
    assert copy["across_splits"] and snapshot(root) == before
    with open(values["csv"], newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["label"] == "'=blue"
    kept = {entry.name for entry in list_data(thawtune.Data(path=root, exclude=values["csv"])).entries}
    gone = set(map(str, root.glob("*/*/*"))) - kept
    assert gone == {row["path"] for row in rows if row["exclude"] == "yes"} >= {first["path"], copy["path"]}
    assert main(command) == 0
    assert "data.exclude=audit-2/audit.csv" in capsys.readouterr().out


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["zip", "dataset", "webdataset", "ffcv"])
def test_what_it_names_in_any_source_can_be_excluded(root, tmp_path, kind):
    if kind == "zip":
        data = {"path": shutil.make_archive(tmp_path / "images", "zip", root)}
    elif kind == "dataset":
        data = {
            "dataset": [(Image.open(path).copy(), path.parent.name) for path in sorted(root.glob("*/*/*"))]
        }
    else:
        if kind == "ffcv":
            pytest.importorskip("ffcv")
        data = {"path": str(tmp_path / "pack")}
        assert (
            main(
                [
                    "pack",
                    str(root),
                    "--to",
                    data["path"],
                    "--format",
                    kind,
                    "--set=data.image_size=32",
                    "--set=data.keep_split=true",
                ]
            )
            == 0
        )
    data["image_size"] = 32
    values = thawtune.audit(thawtune.Data(**data), tmp_path / "audit", **QUICK)
    assert (values["suspect_labels"][0]["suggested"], len(values["near_duplicates"])) == (ODD, 1)
    assert Path(values["page"]).read_text().count("data:image/jpeg") >= len(values["suspect_labels"]) + 2 + 11
    left = list_data(thawtune.Data(**data, exclude=values["csv"])).entries
    assert len(left) == 181 - 1 - sum(one["likely"] for one in values["suspect_labels"])


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ("train/green", "val/=blue", "train/green"),
        ("train/=blue", "train/green", "train/green"),
        ("val/green", "train/=blue", "val/green"),
        ("train/=blue", "val/=blue", "val/=blue"),
    ],
)
def test_of_two_copies_the_csv_keeps_exactly_one_with_the_better_label(root, tmp_path, first, second, kept):
    images = shutil.copytree(root, tmp_path / "images")
    green = images / "train/green/005.png"
    for place in (first, second):
        shutil.copy(green, images / place / "twin.png")
    green.unlink()
    listed = thawtune.audit(images, tmp_path / "audit", **QUICK)["csv"]
    with open(listed, newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    left = list_data(thawtune.Data(path=images, exclude=listed)).entries
    assert [entry.name for entry in left if "twin" in entry.name] == [f"{images}/{kept}/twin.png"]
    assert len(paths) == len(set(paths))


@pytest.mark.parametrize("target", ["audit", "train/green/audit", "."])
def test_it_writes_nothing_into_the_data(root, target):
    with pytest.raises(thawtune.InputError, match=r"lies within the data|is not empty"):
        thawtune.audit(root, root / target, **QUICK)


def test_a_sweep_without_the_listed_images_resumes_after_a_move_and_trains_again(root, tmp_path, inline):
    images = shutil.copytree(root, tmp_path / "here/images")
    listed = thawtune.audit(images, tmp_path / "here/audit", **QUICK)["csv"]
    values = settings(images, {"lr": [0.01, 0.02]}, epochs=1, data={"exclude": listed}, search={"trials": 1})
    counts = thawtune.run(values, tmp_path / "here/run", quiet=True).record.images
    assert counts["train"] <= 91 - 2
    (tmp_path / "here").rename(tmp_path / "there")
    results = thawtune.resume(tmp_path / "there/run", trials=2, quiet=True)
    thawtune.export(results, tmp_path / "model")
    assert thawtune.run(tmp_path / "model/sweep.yaml", tmp_path / "again", quiet=True).record.images == counts
