import shutil

import pytest
from catalogs import assert_same_samples, catalog_of
from samples import CLASSES, write_folder

from thawtune import InputError

ROWS = [(f"{name}/{index:03}.png", name) for name in CLASSES for index in range(10)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"), 10)


def from_text(folder, tmp_path, text, **keys):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return catalog_of(tmp_path / "t.csv", images=folder, **keys)


def lines(pattern, rows=ROWS):
    return "".join(pattern.format(*row) for row in rows)


FORMS = {
    "clean": "path,label\n" + lines("{},{}\n"),
    "tabs, reversed": "label\tpath\n" + lines("{1}\t{0}\n", ROWS[::-1]),
    "excel": "﻿sep=;\r\nMy photos;;\r\n;;\r\nFile Name;Class;\r\n"
    + lines("{};{};\r\n;;\r\n").replace("/", "\\"),
    "pandas": ",image,label\n" + lines('0,"{}", {} \n'),
    "no extensions": "id,colour\n" + lines("{},{}\n").replace(".png", ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_same_classes_split_and_ids_as_the_folder(folder, tmp_path, form):
    assert_same_samples(from_text(folder, tmp_path, FORMS[form]), catalog_of(folder))


def test_kaggles_folder_is_found_and_numbers_can_be_named(folder, tmp_path):
    (tmp_path / "train_images").mkdir()
    for index, (path, _) in enumerate(ROWS):
        shutil.copy(folder / path, tmp_path / f"train_images/{index:03}.png")
    (tmp_path / "train.csv").write_text(
        "image_id,label\n" + "".join(f"{i:03},{i // 10}.0\n" for i in range(30))
    )
    assert catalog_of(tmp_path / "train.csv").classes == ["0", "1", "2"]
    assert_same_samples(catalog_of(tmp_path / "train.csv", classes=CLASSES), catalog_of(folder))


def test_a_split_column_decides(folder, tmp_path):
    splits = ["Train"] * 7 + ["valid", "VAL", "test"]
    text = "path,label,split\n" + lines("{},{},{}\n", [(*row, splits[i % 10]) for i, row in enumerate(ROWS)])
    assert {name: len(split) for name, split in from_text(folder, tmp_path, text).splits.items()} == {
        "train": 21,
        "val": 6,
        "test": 3,
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_on_one_side(folder, tmp_path, seed):
    text = "path,label,Plant\n" + lines("{},{},{}\n", [(*row, i // 4) for i, row in enumerate(ROWS)])
    catalog = from_text(folder, tmp_path, text, group_field="plant", seed=seed)
    train, val = ({entry.group for entry in catalog.splits[split].entries} for split in ("train", "val"))
    assert not train & val and len(train | val) == 8
    assert catalog.counts("val").all() and catalog.counts("train").all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("{},{}\n"), "Start the file with a header"),
        (FORMS["clean"] + "red/000.png,blue\n", "lines 22 and 32 disagree"),
        (FORMS["clean"].replace(",red", ",Red", 1), "'Red' and 'red' one class"),
        (FORMS["clean"].replace(",red", ",", 1), "line 22: the row needs an image and a label"),
        (FORMS["clean"].replace(",red", ",red, dark", 1), "line 22: more cells"),
        (FORMS["clean"].replace(",red", ',"red', 1), "quotation marks"),
        (FORMS["clean"].replace("label", "class,category"), "Set data.label_field"),
        (FORMS["clean"].encode("utf-16"), "not UTF-8"),
        ("path,label\nx.png,a\n", "Set data.images"),
        (
            "path,label,split,group\n" + lines("{},{},train,1\n", ROWS[1:]) + "blue/000.png,blue,val,1",
            "the group '1' is in both",
        ),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_an_ambiguous_table_is_refused_with_its_cause(folder, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(folder, tmp_path, text)


def test_columns_that_only_look_like_a_split_or_a_group_can_be_ignored(folder, tmp_path):
    text = "path,label,dataset,group\n" + lines("{},{},field trip,plants\n")
    with pytest.raises(InputError, match="split_field: none"):
        from_text(folder, tmp_path, text)
    assert_same_samples(
        from_text(folder, tmp_path, text, split_field="none", group_field="None"), catalog_of(folder)
    )
