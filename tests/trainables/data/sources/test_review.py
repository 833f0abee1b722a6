import csv
import os
import shutil

import openpyxl
import pytest
from catalogs import catalog_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import settings, write_folder

import thawtune
from thawtune import Data, InputError
from thawtune.cli import main
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.problems.named_values import label_values

A, B, C = "train/red/000.png", "val/blue/001.png", "train/green/002.png"


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def review_file(folder, *rows):
    return write_rows(folder / "review.csv", [("path", "action", "label"), *rows])


def changes(images, review, **keys):
    """Return the new label of each image that has one, and None for each that is left out."""
    listing = list_data(Data(path=images, review=review, **keys))
    labels = {entry.name: entry.label for entry in listing.entries}
    return {
        os.path.relpath(path, images): labels.get(str(path))
        for path in images.glob("*/*/*.png")
        if labels.get(str(path)) != path.parent.name
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,action,label\n{A},relabel,blue\n{B},exclude,\n{C},keep,\n", "utf-8"),
        ("Path;Action;Label\r\n{root}/{A};Relabel;BLUE\r\n;;\r\n{root}/{B};Leave out\r\n", "utf-8-sig"),
        (
            "My review\n\nlabel\tnote\tfile\taction\nblue\ta, b\t{A}\tre-label\nred\t\t{B}\texclude\n",
            "utf-16",
        ),
        ("path,action,label\n{A}, relabel, blue \n{A},relabel,Blue\n{B},exclude\n{C},,\n", "utf-8"),
        ("path,action,label\n/gone/{A},relabel,blue\n/gone/{B},exclude,\n/gone/{C},keep,green\n", "utf-8"),
    ],
)
def test_a_review_is_read_as_it_is_saved(images, tmp_path, text, encoding):
    (tmp_path / "review.csv").write_bytes(text.format(A=A, B=B, C=C, root=images).encode(encoding))
    assert changes(images, tmp_path / "review.csv") == {A: "blue", B: None}
    assert list_data(Data(path=images, review=tmp_path / "review.csv")).warnings == [
        "Giving 1 images a new label (data.review).",
        "Leaving out 1 images (data.review). Of those, 1 would have been scored, so scores may be higher.",
    ]


def test_a_review_may_be_a_workbook(images, tmp_path):
    book = openpyxl.Workbook()
    for row in (("path", "action", "label"), (A, "relabel", "blue"), (B, "exclude", None)):
        book.active.append(row)
    book.save(tmp_path / "review.xlsx")
    assert changes(images, tmp_path / "review.xlsx") == {A: "blue", B: None}


@given(st.data())
def test_each_decision_reaches_its_image_and_no_other(images, tmp_path_factory, data):
    names = sorted(os.path.relpath(path, images) for path in images.glob("*/*/*"))
    outcomes = st.sampled_from(["keep", "exclude", "blue", "green", "red"])
    decided = data.draw(st.dictionaries(st.sampled_from(names), outcomes, min_size=1, max_size=20))
    rows = [
        (name, to, "") if to in ("keep", "exclude") else (name, "relabel", to) for name, to in decided.items()
    ]
    expected = {
        name: None if to == "exclude" else to
        for name, to in decided.items()
        if to not in ("keep", name.split("/")[1])
    }
    assert changes(images, review_file(tmp_path_factory.mktemp("review"), *rows)) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"path,action,label\n{A},relabel,bleu", "line 2: the data has no class 'bleu'. Did you mean 'blue'"),
        (f"path,action,label\n{A},relabel,", "line 2: to relabel an image, write its new label"),
        (f"path,action,label\n{A},keep,blue", "line 2: the action is keep, but 'blue' is not"),
        (f"path,action,label\n{A},,blue", "line 2: under action, write keep, relabel or exclude"),
        (f"path,action,label\n{A},maybe,", "got 'maybe'"),
        ("path,action,label\n,keep,", "line 2: the row has no path"),
        (f"path,action,label\n{A},keep,\n./{A},exclude,", "line 3: line 2 decides otherwise"),
        (f"path,action,label\n{A},relabel,blue\n{A},relabel,green", "line 3: line 2 decides otherwise"),
        (f"path,exclude\n{A},yes", "Give a list of images to leave out as data.exclude"),
        (f"{A},relabel,blue", "has no header"),
        (f"path,action,label,new label\n{A},relabel,red,blue", "could each be the label column"),
        ("path,action,label\nnope.png,keep,", "none of nope.png is among the images"),
        (None, "there is no file"),
    ],
)
def test_a_review_that_cannot_be_followed_is_refused(images, tmp_path, text, words):
    if text is not None:
        (tmp_path / "review.csv").write_text(text)
    with pytest.raises(InputError, match=f"^data.review: .*{words}"):
        changes(images, tmp_path / "review.csv")


def test_a_new_class_has_to_be_declared(images, tmp_path):
    review = review_file(tmp_path, (A, "relabel", "pink"))
    assert changes(images, review, classes=["blue", "green", "red", "pink"]) == {A: "pink"}


def test_names_that_a_spreadsheet_changes_are_found(tmp_path):
    images = write_folder(tmp_path / "images/train", 2, classes=["007", "3", "=a"]).parent
    rows = [("3/000.png", "7"), ("007/000.png", "3.0"), ("3/001.png", "'=a")]
    review = review_file(tmp_path, *((f"train/{name}", "relabel", label) for name, label in rows))
    assert changes(images, review) == {
        "train/3/000.png": "007",
        "train/007/000.png": "3",
        "train/3/001.png": "=a",
    }


def test_an_exclusion_list_holds_beside_a_review(images, tmp_path):
    review = review_file(tmp_path, (A, "relabel", "blue"), (B, "exclude", ""), (C, "keep", ""))
    assert changes(images, review, exclude=[B, C]) == {A: "blue", B: None, C: None}


def test_a_review_among_the_images_is_not_taken_for_their_labels(tmp_path):
    images = write_folder(tmp_path / "images/train", 2).parent
    review = review_file(images, (A, "relabel", "blue"), ("train/blue/000.png", "relabel", "green"))
    assert changes(images, None) == {} and not list_data(Data(path=images)).warnings
    assert changes(images, review) == {A: "blue", "train/blue/000.png": "green"}


def reviewed_values(folder, header, cells, label):
    """Relabel the first of some images that a table labels."""
    for place in range(len(cells)):
        Image.new("RGB", (8, 8), (place, 0, 0)).save(folder / f"{place}.png")
    rows = [(f"{place}.png", *own) for place, own in enumerate(cells)]
    table = write_rows(folder / "labels.csv", [("path", *header), *rows])
    listing = list_data(Data(path=table, review=review_file(folder, ("0.png", "relabel", label))))
    return label_values(listing.entries[0].label)


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ('["rust", "dry, torn"]', {"rust": 1, "dry, torn": 1, "leaf miner": None}),
        ("Rust; leaf miner", {"rust": 1, "leaf miner": 1}),
        ("rust, leaf miner", {"rust": 1, "leaf miner": 1}),
        ("dry, torn", {"dry, torn": 1, "leaf miner": None}),
        ("[]", {"leaf miner": None}),
        ("no tag", {"leaf miner": None}),
    ],
)
def test_tags_are_replaced_but_an_unknown_one_stays_unknown(tmp_path, label, values):
    cells = [(0, 1, ""), (1, 1, 0), (0, 0, 1)]
    assert reviewed_values(tmp_path, ("rust", "dry, torn", "leaf miner"), cells, label) == values


@pytest.mark.parametrize(
    ("label", "value"), [("-2.5", -2.5), ("'-1e-7", -1e-7), ("2,5", 2.5), ('{"grams": 3}', 3)]
)
def test_one_target_takes_a_number(tmp_path, label, value):
    assert reviewed_values(tmp_path, ["grams"], [[0.5], [1.5], [2.25]], label) == {"grams": value}


def test_of_several_targets_those_that_are_named_change(tmp_path):
    cells = [(0.5, 7.5), (1.5, 8.25), (2.25, 9.5)]
    assert reviewed_values(tmp_path, ("grams", "mm"), cells, '{"MM": 3}') == {"grams": 0.5, "mm": 3}
    for label, words in (
        ("3", "name each target"),
        ('{"mm": "x"}', "must be a number"),
        ('{"cm": 1}', "no target"),
    ):
        with pytest.raises(InputError, match=words):
            reviewed_values(tmp_path, ("grams", "mm"), cells, label)


def test_a_mark_that_may_stand_for_thousands_is_refused(tmp_path):
    with pytest.raises(InputError, match="decimals or thousands"):
        reviewed_values(tmp_path, ["grams"], [[0.5], [1.5], [2.25]], "1,500")


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["folder", "dataset", "webdataset"])
def test_a_sweep_trains_as_if_the_files_had_been_moved_and_resumes(images, tmp_path, inline, kind):
    moved = shutil.copytree(images, tmp_path / "moved")
    for path in (moved / "val/red").iterdir():
        path.rename(moved / "val/blue" / f"red {path.name}")
    data = {"path": str(images)}
    if kind == "dataset":
        sets = [
            [(Image.open(p).copy(), p.parent.name) for p in sorted(images.glob(f"{s}/*/*"))]
            for s in ("train", "val")
        ]
        data = {"path": None, "dataset": sets[0], "val": sets[1]}
    elif kind == "webdataset":
        data = {"path": str(tmp_path / "pack")}
        assert main(["pack", str(images), "--to", data["path"], "--format", kind]) == 0
    entries = list_data(Data(**data)).entries
    rows = [(e.shown, "relabel", "blue") for e in entries if (e.split, e.label) == ("val", "red")]
    data["review"] = str(review_file(tmp_path, *rows))

    def loss(results):
        return results[0].best.metrics["val_loss"]

    values = settings(images, {"lr": [1e-9, 2e-9]}, epochs=1, data=data, search={"trials": 1})
    reviewed = thawtune.run(values, tmp_path / "reviewed", quiet=True)
    assert "red" not in {error["label"] for error in reviewed.errors()}
    if kind == "folder":
        by_hand = thawtune.run(settings(moved, {"lr": 1e-9}, epochs=1), tmp_path / "by hand", quiet=True)
        assert loss(reviewed) == pytest.approx(loss(by_hand), rel=1e-5)
    assert len(thawtune.resume(tmp_path / "reviewed", trials=2, quiet=True)) == 2


def test_evaluate_takes_a_label_that_only_the_model_has(images, tmp_path, inline):
    model = thawtune.run(settings(images, epochs=1), tmp_path / "run", quiet=True).best_model()
    part = shutil.copytree(images / "val", tmp_path / "part", ignore=shutil.ignore_patterns("green"))
    review = review_file(tmp_path, ("red/000.png", "relabel", "green"), ("red/001.png", "exclude", ""))
    found = model.evaluate(part, overrides=[f"data.review={review}"])
    (part / "green").mkdir()
    (part / "red/000.png").rename(part / "green/000.png")
    (part / "red/001.png").unlink()
    expected = model.evaluate(part)
    assert (found["images"], found["loss"]) == (11, pytest.approx(expected["loss"]))


@pytest.mark.parametrize(
    ("review", "stays"),
    [
        ("path,action\ntrain/red/copy.png,keep\nval/red/000.png,keep", True),
        ("path,action\ntrain/red/copy.png,keep", False),
        ("path,action,copies\ntrain/red/copy.png,keep,\nval/red/000.png,keep,", False),
        ("path,action,copies\ntrain/red/copy.png,,Keep\nval/red/000.png,keep,keep", True),
    ],
)
def test_a_copy_stays_across_splits_only_if_both_sides_are_kept_as_copies(images, tmp_path, review, stays):
    data = shutil.copytree(images, tmp_path / "data")
    shutil.copy(data / "val/red/000.png", data / "train/red/copy.png")
    (tmp_path / "review.csv").write_text(review)
    splits = catalog_of(data, review=tmp_path / "review.csv").splits
    assert (len(splits["train"]), len(splits["val"])) == (33 + stays, 18)
