"""Which labels count where a folder has label files, and how lists, workbooks and annotations are read."""

import json
import re
import shutil
import zipfile

import numpy as np
import pandas
import pytest
import servers
from catalogs import catalog_of
from layouts import put, put_workbook
from PIL import Image
from samples import picture

from thawtune import Data, InputError, api
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.sweep_file import is_data_path
from thawtune.trainables.data.sources.data_frames import store_data_frames
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.io.storage import Folder

SHAPES = ("disc", "cross", "bar")


def photos(root, pattern="images/{n}.png", count=24):
    """Writes images, and returns each path with its shape. `day` has nothing to do with that."""
    rows = []
    for n in range(count):
        path = pattern.format(n=n, shape=SHAPES[n % 3], day=f"day{n // 12}", within=n % 12)
        picture(n, np.random.default_rng(n), (12, 10)).save(put(root / path, ""), "PNG")
        rows.append((path, SHAPES[n % 3]))
    return rows


def lines(form, rows):
    return "".join(form.format(path, shape, number=SHAPES.index(shape)) + "\n" for path, shape in rows)


def labels_of(path, root=None, rules=DataVersion.V3, **keys):
    listing = list_data(Data(path=path, **keys), rules)
    labels = {entry.location.removeprefix(f"{root or path}/"): entry.label for entry in listing.entries}
    assert len(labels) == len(listing.entries)
    return labels


def cvat(rows):
    images = "".join(f'<image name="{path}"><tag label="{shape}"/></image>' for path, shape in rows)
    return f"<annotations>{images}</annotations>"


def coco(rows, extra=()):
    boxes = [
        {"image_id": n, "category_id": SHAPES.index(shape)} for n, (_, shape) in enumerate(rows) if shape
    ]
    document = {
        "images": [{"id": n, "file_name": path} for n, (path, _) in enumerate(rows)],
        "categories": [{"id": n, "name": shape} for n, shape in enumerate(SHAPES)],
        "annotations": boxes + list(extra),
    }
    return json.dumps(document)


FILES = {
    "labels.txt": lambda rows: lines("{} {}", rows),
    "labels.csv": lambda rows: "path,label\n" + lines("{},{}", rows),
    "labels.tsv": lambda rows: lines("{} {}", rows),
    "tags.txt": lambda rows: lines("{1} {0}", rows),
    "labels.json": lambda rows: json.dumps(dict(rows)),
    "metadata.json": lambda rows: json.dumps([{"file": path, "class": shape} for path, shape in rows]),
    "annotations.xml": cvat,
    "annotations/default.json": coco,
    "meta/train.txt": lambda rows: "# by hand\nimage label\n" + lines("{} {}", rows),
}


@pytest.mark.parametrize("pattern", ["{day}/{n}.png", "{day}/{within}.png"], ids=["unique", "repeated names"])
@pytest.mark.parametrize("name", FILES)
def test_a_label_file_counts_before_folders_that_have_nothing_to_do_with_it(tmp_path, name, pattern):
    rows = photos(tmp_path, pattern)
    put(tmp_path / name, FILES[name](rows))
    assert labels_of(tmp_path) == dict(rows)
    assert f"{name}, not the folders day0, day1" in catalog_of(tmp_path).warnings[0]
    assert catalog_of(tmp_path, class_level=1).classes == ["day0", "day1"]


@pytest.mark.parametrize("name", FILES)
def test_a_label_file_that_agrees_with_the_folders_changes_nothing(tmp_path, name):
    put(tmp_path / name, FILES[name](photos(tmp_path, "{shape}/{n}.png")))
    catalog = catalog_of(tmp_path)
    assert catalog.classes == sorted(SHAPES)
    assert all(warning.startswith("Ignoring") for warning in catalog.warnings)  # of the file's own folder


@pytest.mark.parametrize("name", FILES)
def test_an_older_run_folder_keeps_the_folders_that_it_began_with(tmp_path, name):
    put(tmp_path / name, FILES[name](photos(tmp_path, "{day}/{n}.png")))
    assert set(labels_of(tmp_path, rules=DataVersion.V2).values()) == {"day0", "day1"}


def test_each_folder_may_have_its_own_label_file(tmp_path):
    rows = photos(tmp_path, "{day}/{within}.png")
    for day, own in (("day0", rows[:12]), ("day1", rows[:11:-1])):
        put(tmp_path / day / "labels.txt", lines("{} {}", own).replace(f"{day}/", ""))
    assert labels_of(tmp_path) == dict(rows)


def test_voc_files_beside_their_images_count_before_the_folders(tmp_path):
    rows = photos(tmp_path, "{day}/{within}.png")
    for path, shape in rows:
        put(
            (tmp_path / path).with_suffix(".xml"),
            f"<annotation><object><name>{shape}</name></object></annotation>",
        )
    assert labels_of(tmp_path) == dict(rows)


def test_one_label_file_keeps_the_splits_of_the_folders(tmp_path):
    rows = photos(tmp_path, "{day}/{n}.png")
    (tmp_path / "day0").rename(tmp_path / "train")
    (tmp_path / "day1").rename(tmp_path / "test")
    put(tmp_path / "labels.txt", lines("{} {}", rows).replace("day0", "train").replace("day1", "test"))
    assert [entry.split for entry in list_data(Data(path=tmp_path)).entries] == ["train"] * 12 + ["test"] * 12


@pytest.mark.parametrize(
    ("pattern", "name", "relabel"),
    [
        pytest.param("{day}/{n}.png", "list.txt", str, id="not named as labels"),
        pytest.param("{shape}/{n}.png", "labels.txt", lambda t: t.replace(" bar", " cross"), id="coarser"),
        pytest.param(
            "{shape}/{n}.png", "labels.txt", lambda t: t.replace(" bar", " disc", 3), id="corrected"
        ),
        pytest.param(
            "{shape}/{n}.png",
            "labels.txt",
            lambda t: t.replace(" bar", " x").replace(" disc", " bar").replace(" x", " disc"),
            id="swapped",
        ),
        pytest.param(
            "{day}/{n}.png", "labels.csv", lambda t: "file,form\n" + t.replace(" ", ","), id="guessed"
        ),
        pytest.param("{day}/{n}.png", "labels.txt", lambda t: "\n".join(t.split("\n")[:9]), id="a part"),
        pytest.param(
            "{day}/{n}.png", "labels.txt", lambda t: t.replace("bar", "é").encode("cp1252"), id="ansi"
        ),
        pytest.param("{day}/{n}.png", "labels.json", lambda t: json.dumps({"a": {"b": t}}), id="unknown"),
        pytest.param(
            "{day}/{n}.png",
            "labels.json",
            lambda t: json.dumps([{"id": 99, "data": {"all": t.split()}}]),
            id="nested",
        ),
        pytest.param(
            "{shape}/{n}.png",
            "train.txt",
            lambda t: re.sub(r"(\d+)\S+ .*", r"\1.png m\1", t),
            id="no classes",
        ),
        pytest.param("{day}/{n}.png", "labels.xls", str, id="old Excel"),
    ],
)
def test_where_folders_and_a_file_could_each_be_right_the_user_is_asked(tmp_path, pattern, name, relabel):
    put(tmp_path / name, relabel(lines("{} {}", photos(tmp_path, pattern))))
    with pytest.raises(InputError, match=f"{name}.*data.class_level: 1"):
        catalog_of(tmp_path)


def test_a_few_other_labels_or_an_unused_split_get_a_note(tmp_path):
    rows = photos(tmp_path, "{shape}/{n}.png", 36)
    put(tmp_path / "train.txt", lines("{} {}", rows[:30]).replace(" bar", " disc", 1))
    put(tmp_path / "val.txt", lines("{} {}", rows[30:]))
    first, second = catalog_of(tmp_path).warnings
    assert "gives 1 of the images another label" in first and "data.val to" in second


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("LICENSE.txt", "{} CC-BY by someone, or other"),
        ("sources.txt", "{0} https://example.org/{0}/page"),
        ("train.txt", "{}"),
        ("images.txt", "{0}-7 {0}"),
        ("labels.txt", "{number} {1}"),
    ],
)
def test_a_file_without_labels_of_images_is_passed_over(tmp_path, name, form):
    rows = photos(tmp_path, "{shape}/{n}.png")
    put(tmp_path / name, lines(form, rows[:3] if name == "labels.txt" else rows))
    assert catalog_of(tmp_path).warnings == []


def test_a_file_for_each_image_in_another_format_gets_a_note(tmp_path):
    photos(tmp_path, "images/{day}/{n}.png")
    for n in range(24):
        put(tmp_path / f"labels/{n}.txt", "0 0.5 0.5 0.1 0.1\n")
    assert "Not read: the .txt file" in catalog_of(tmp_path).warnings[0]


def test_two_label_files_of_the_same_images_are_refused(tmp_path):
    rows = photos(tmp_path)
    put(tmp_path / "labels.txt", lines("{} {}", rows))
    put(tmp_path / "annotations.xml", cvat(rows))
    with pytest.raises(InputError, match="could each have the labels"):
        catalog_of(tmp_path)


def test_a_validation_file_whose_labels_cannot_be_read_is_not_passed_over(tmp_path):
    rows = photos(tmp_path)
    put(tmp_path / "train.csv", "path,label\n" + lines("{},{}", rows[:18]))
    put(tmp_path / "val.csv", "path,class,category\n" + lines("{0},{1},{1}", rows[18:]))
    with pytest.raises(InputError, match=r"val\.csv: 'class' and 'category' could each be"):
        catalog_of(tmp_path)


def test_a_validation_file_takes_its_images_from_the_validation_folder(tmp_path):
    photos(tmp_path, "train/{n}.png")
    put(tmp_path / "val_labels.txt", lines("{} {}", photos(tmp_path / "val", "{n}.png", 6)))
    assert set(labels_of(tmp_path / "val_labels.txt", tmp_path)) == {f"val/{n}.png" for n in range(6)}


@pytest.mark.parametrize(
    ("form", "classes"),
    [
        ("{} {number}", "Class name\n0 disc\n1 cross\n2 bar\n3 ring"),
        ("{} {number}.0", "bar 2\ncross 1\ndisc 0"),
        ("{}: {}", ""),
        ('"{}" "{}"', ""),
        ("{},{},train", ""),
        ("{} {} val", ""),
        ("17\t{number}\t{}", "disc\ncross\nbar\n"),
    ],
)
def test_forms_of_a_list_and_its_class_names(tmp_path, form, classes):
    rows = photos(tmp_path, "images/my photo {n}.png")
    put(tmp_path / "classes.txt", classes)
    assert labels_of(put(tmp_path / "a.txt", lines(form, rows)), tmp_path) == dict(rows)


def test_a_list_may_lack_extensions_or_be_one_hot(tmp_path):
    rows = photos(tmp_path, "images/p{n}.png")
    put(tmp_path / "classes.txt", "\n".join(SHAPES))
    ticks = "".join(f"{path} {' '.join('01'[s == shape] for s in SHAPES)}\n" for path, shape in rows)
    for text in (lines("{} {number} 5", rows).replace(".png", "").replace("images/", ""), ticks):
        assert labels_of(put(tmp_path / "a.txt", text), tmp_path) == dict(rows)


def test_a_further_column_is_chosen_by_its_number(tmp_path):
    rows = photos(tmp_path)
    file = put(tmp_path / "a.txt", "".join(f"{p}, {n % 4}, {shape}\n" for n, (p, shape) in enumerate(rows)))
    assert "The label is column 2" in catalog_of(file).warnings[0]
    assert labels_of(file, tmp_path, label_field=3) == dict(rows)


@pytest.mark.parametrize(
    ("change", "classes", "message"),
    [
        (str, "My shapes\ndisc\ncross\nbar", "4 lines, but the labels go from 0 to 2"),
        (str, "disc\ncross", "2 lines, but the labels go from 0 to 2"),
        (lambda text: text.replace(" 0", " 1"), "disc\ncross\nbar", "go from 1 to 2"),
        (str, "1 disc\n2 cross\n3 bar", "no name for the labels 0"),
        (lambda text: text.replace(" 0", " 0 7"), "", "line 2: it has not as many labels as line 1. If they"),
        (lambda text: text.replace(" ", ",,"), "", "the column after the images is empty"),
        (lambda text: text + "Total 24\n", "", "line 25: expected an image and its label; got 'Total 24'"),
        (lambda text: text.replace(" 2", "", 1), "", "line 3: the row needs an image and a label"),
    ],
)
def test_an_ambiguous_list_is_refused_with_its_cause(tmp_path, change, classes, message):
    put(tmp_path / "classes.txt", classes)
    with pytest.raises(InputError, match=message):
        catalog_of(put(tmp_path / "a.txt", change(lines("{} {number}", photos(tmp_path)))))


def test_a_list_counted_from_1_is_not_shifted_in_a_split_that_lacks_a_class(tmp_path):
    rows = photos(tmp_path)
    put(tmp_path / "classes.txt", "\n".join(SHAPES))
    for name, own in (("train", rows[:21]), ("val", rows[21:23])):
        put(tmp_path / f"{name}.txt", "".join(f"{path} {SHAPES.index(shape) + 1}\n" for path, shape in own))
    assert labels_of(tmp_path / "train.txt", tmp_path, val=tmp_path / "val.txt") == dict(rows[:23])


def test_an_image_without_an_annotation_is_left_out_and_one_with_two_is_no_class(tmp_path):
    rows = photos(tmp_path)
    file = put(tmp_path / "a.json", coco([*rows[:-1], (rows[-1][0], None)]))
    assert labels_of(file, tmp_path) == dict(rows[:-1])
    assert "1 images that have no label" in catalog_of(file).warnings[0]
    with pytest.raises(InputError, match=r"0\.png has the labels 'disc' and 'bar'\. If an image may"):
        catalog_of(put(file, coco(rows, [{"image_id": 0, "category_id": 2}])), task="multiclass")


def test_a_workbook_is_read_past_a_wrong_size_and_refused_with_two_sheets_of_images(tmp_path):
    rows = photos(tmp_path)
    book = put_workbook(tmp_path / "whole.xlsx", {"Sheet": [("path", "label"), *rows]})
    with zipfile.ZipFile(book) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as copy:
        assert b'"A1:B25"' in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b'"A1:B25"', b'"A1:B9"'))
    assert labels_of(tmp_path / "a.xlsx", tmp_path) == dict(rows)
    with pytest.raises(InputError, match="the sheets 'old', 'new' each list images"):
        catalog_of(put_workbook(book, {"old": rows, "new": rows}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", "path,label", "not a readable Excel workbook"),
        ("a.ods", "", "Save it as .xlsx or CSV"),
        ("a.json", '{"images": [', "line 1: not valid JSON"),
        ("a.json", "[" * 10**5, "nested too deeply"),
        ("a.json", "[" + "1" * 5000 + "]", "not valid JSON"),
        ("a.json", coco([("a.png", "bar")], [{"image_id": 7, "category_id": 0}]), "id 7 is missing"),
        ("a.json", '{"images": 1, "annotations": 2, "categories": 3}', "lists of objects"),
        ("a.xml", "<annotations><image", "not readable XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "not readable XML"),
        ("a.xml", "<annotation/>", "For Pascal VOC, give the folder"),
        ("a.csv", "a.png" + ",7" * 1000, "may have 1,000 columns"),
        ("a.txt", "", "a table needs a column of image paths"),
    ],
    ids=range(12),
)
def test_a_broken_file_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        catalog_of(put(tmp_path / name, content))


def test_json_and_text_files_are_told_from_sweep_files(tmp_path):
    for name, content in (("a.json", '{"Data": "x"}'), ("b.json", "{\n data: x,"), ("a.txt", "data: x")):
        assert not is_data_path(put(tmp_path / name, content))
    for name, content in (("a.json", coco([])), ("b.json", '[{"data": 1}]'), ("a.txt", "data.png: cat")):
        assert is_data_path(put(tmp_path / name, content))


def test_cvats_folder_of_untagged_images_is_no_class_unless_it_must_be(tmp_path):
    photos(tmp_path, "{shape}/{n}.png")
    (tmp_path / "bar").rename(tmp_path / "no_label")
    assert catalog_of(tmp_path).classes == ["cross", "disc"]
    assert len(catalog_of(tmp_path, classes=["cross", "disc", "no_label"]).classes) == 3
    assert "no_label" in labels_of(tmp_path, rules=DataVersion.V2).values()
    shutil.rmtree(tmp_path / "disc")
    assert catalog_of(tmp_path).classes == ["cross", "no_label"]


@pytest.mark.parametrize(
    "name", ["{shape}.{n}.png", "{shape}_{n:04}.PNG", "{shape} ({n}).png", "{shape}{n}.png"]
)
def test_labels_are_read_from_file_names_in_each_split_that_has_them(tmp_path, name):
    rows = photos(tmp_path, f"train/{name}") + photos(tmp_path, f"val/{name}", 3)
    photos(tmp_path, "test1/{n}.png", 3)
    assert labels_of(tmp_path) == dict(rows)


@pytest.mark.parametrize("names", [("IMG_{n}", "DSC{n}"), ("P1_{n}", "P2_{n}"), ("train_{n}", "test_{n}")])
def test_names_that_cameras_and_scripts_give_are_no_labels(tmp_path, names):
    for name in names:
        photos(tmp_path, f"{name}.png", 4)
    with pytest.raises(InputError, match="no class folders"):
        catalog_of(tmp_path)


def test_a_name_without_a_label_among_names_with_one_is_refused(tmp_path):
    photos(tmp_path, "{shape}.{n}.png")
    photos(tmp_path, "IMG_{n}.png", 1)
    with pytest.raises(InputError, match=r"labels such as 'bar', but not .*IMG_0\.png"):
        catalog_of(tmp_path)


def test_innermost_folders_of_one_name_are_different_classes(tmp_path):
    for folder in ("Fruit/Apple/Red", "Fruit/Avocado", "Vegetables/Pepper/Red", "Vegetables/Leek"):
        photos(tmp_path / folder, "{n}.png", 2)
    classes = set(labels_of(tmp_path, class_level="leaf").values())
    assert classes == {"Fruit/Apple/Red", "Avocado", "Vegetables/Pepper/Red", "Leek"}
    assert "for the innermost, leaf" in list_data(Data(path=tmp_path)).warnings[0]
    with pytest.raises(InputError, match="class_level: leaf"):
        list_data(Data(path=tmp_path, class_level=3))


@pytest.mark.slow
def test_a_data_frame_is_read_again_from_a_run_folder_on_s3(tmp_path):
    rows = photos(tmp_path)
    data = Data(path=pandas.DataFrame(rows, columns=["path", "label"]), images=tmp_path)
    with servers.s3() as bucket:
        stored = store_data_frames(data, Folder(f"{bucket.address}/run"))
        assert stored.path.startswith("s3://") and list_data(stored).entries == list_data(data).entries


def test_a_data_frames_paths_start_at_the_current_folder(tmp_path, monkeypatch):
    rows = photos(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert labels_of(pandas.DataFrame(rows, columns=["path", "label"]), tmp_path) == dict(rows)
    assert (
        len(list_data(api.resolve(pandas.DataFrame(rows, columns=["path", "label"]))[0].data).entries) == 24
    )
    assert labels_of(pandas.DataFrame(rows), tmp_path, image_field=0, label_field=1) == dict(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(label=frame.label.mask(frame.index == 5)), "row 5: the row needs"),
        (lambda frame: frame.rename(columns={"path": "photo"}), "no image column among photo, label"),
        (lambda frame: frame[["path", "label", "label"]], "2 columns called 'label'"),
        (lambda frame: frame.assign(path=[Image.new("RGB", (8, 8))] * 24), "must hold paths; got Image"),
        (lambda frame: frame[:0], "needs 1 to"),
    ],
)
def test_a_data_frame_is_refused_in_its_own_terms(tmp_path, change, message):
    frame = pandas.DataFrame(photos(tmp_path), columns=["path", "label"])
    with pytest.raises(InputError, match=f"the DataFrame.*{message}"):
        catalog_of(change(frame), images=tmp_path)


def tag_table(rows, odd_cell="1"):
    cells = [(path, n % 2, odd_cell if n == 7 else n // 2 % 2) for n, (path, _) in enumerate(rows)]
    return "path,edema,fracture\n" + "".join(",".join(map(str, own)) + "\n" for own in cells)


@pytest.mark.parametrize("broken", ["train.csv", "test.csv"])
def test_the_error_of_one_splits_file_is_not_swallowed(tmp_path, broken):
    rows = photos(tmp_path, count=60)
    for name, own in (("train.csv", rows[:40]), ("test.csv", rows[40:])):
        put(tmp_path / name, tag_table(own, "-1" if name == broken else "1"))
    with pytest.raises(InputError, match=f"{broken}, line 9: 'fracture' must be 0 or 1"):
        catalog_of(tmp_path)


@pytest.mark.parametrize("form", ["path\n{0}", "path,width\n{0},3", "path,label\nother/x{0}x,a"])
def test_the_test_images_are_not_trained_on_for_want_of_training_labels(tmp_path, form):
    rows = photos(tmp_path, count=60)
    header, row = form.split("\n")
    put(tmp_path / "train.csv", f"{header}\n" + lines(row, rows[:20]))
    put(tmp_path / "test.csv", "path,label\n" + lines("{},{}", rows[20:]))
    with pytest.raises(InputError, match=r"train\.csv"):
        catalog_of(tmp_path)
