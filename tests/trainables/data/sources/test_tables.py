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
    "no header": lines("{},{}\n"),
    "powershell": ('#TYPE PSCustomObject\r\n"path","label"\r\n' + lines('"{}","{}"\r\n')).encode("utf-16"),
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
        ("photo,kind\n" + lines("{},{}\n"), "set data.image_field"),
        (FORMS["clean"] + "red/000.png,blue\n", "lines 22 and 32 disagree"),
        (FORMS["clean"].replace(",red", ",Red", 1), "'Red' and 'red' one class"),
        (FORMS["clean"].replace(",red", ",", 1), "line 22: the row needs an image and a label"),
        (FORMS["clean"].replace(",red", ",red, dark", 1), "line 22: more cells"),
        (FORMS["clean"].replace(",red", ',"red', 1), "quotation marks"),
        (FORMS["clean"].replace("label", "class,category"), "Set data.label_field"),
        (FORMS["clean"].replace("red", "rosé").encode("cp1252"), "not UTF-8"),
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


def relabelled(labels, header="path,label"):
    return (
        header + "\n" + "".join(f'{path},"{labels[n % len(labels)]}"\n' for n, (path, _) in enumerate(ROWS))
    )


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["oak", "elm", "oak elm"], "multilabel"),
        (["oak|wet", "elm|wet"], "multilabel"),
        (["['oak', 'elm']", "['oak']", "['ash']"], "multilabel"),
        (["clear oak", "hazy oak", "clear oak road", "hazy oak road", "clear road"], "multilabel"),
        (["0.1", "0.2", "1"], "regression"),
        (["0,5", "1,5"], "regression"),
    ],
)
def test_labels_that_look_like_tags_or_numbers_are_classes_if_they_are_listed(folder, tmp_path, labels, task):
    assert from_text(folder, tmp_path, relabelled(labels)).problem.task == task
    assert from_text(folder, tmp_path, relabelled(labels), classes=labels).classes == labels


def test_a_missing_label_among_numbered_classes_is_refused_unless_it_is_listed(folder, tmp_path):
    labels = ["1", "2", "NA"]
    with pytest.raises(InputError, match=r"'NA' means no label.*data\.classes"):
        from_text(folder, tmp_path, relabelled(labels))
    assert from_text(folder, tmp_path, relabelled(labels), classes=labels).classes == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["red fox", "red panda", "fox"],
        ["tench, Tinca tinca", "crane"],
        ["red apple", "green apple", "red pear", "green pear"],
        ["001", "002"],
    ],
)
def test_names_of_several_words_are_classes(folder, tmp_path, labels):
    assert from_text(folder, tmp_path, relabelled(labels)).classes == sorted(labels)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("012", list("123")), ("123", list("123")), (["0", "1", "2", "00", "001", "02"], None)],
)
def test_numbers_are_all_names_or_all_indexes(folder, tmp_path, labels, classes):
    catalog = from_text(folder, tmp_path, relabelled(labels), classes=classes)
    assert (catalog.counts("train") + catalog.counts("val")).tolist() == [10, 10, 10]


def test_numbers_that_are_neither_are_refused(folder, tmp_path):
    with pytest.raises(InputError, match="neither all among its names nor all indexes"):
        from_text(folder, tmp_path, relabelled("013"), classes=list("123"))


@pytest.mark.parametrize("name", ["fold", "KFold", "is_valid", "patient_id"])
def test_a_column_that_is_plainly_no_label_is_not_taken_for_one(folder, tmp_path, name):
    with pytest.raises(InputError, match=r"set data\.label_field"):
        from_text(folder, tmp_path, relabelled("012", f"path,{name}"))


def test_a_patients_images_stay_on_one_side_and_other_repeated_ids_get_a_warning(folder, tmp_path):
    rows = lines("{},{},{}\n", [(*row, n // 2) for n, row in enumerate(ROWS)])
    catalog = from_text(folder, tmp_path, "path,label,PatientID\n" + rows)
    train, val = ({entry.group for entry in catalog.splits[split].entries} for split in ("train", "val"))
    assert not train & val and len(train | val) == 15 and "PatientID" in catalog.warnings[0]
    assert "tree_id" in from_text(folder, tmp_path, "path,label,tree_id\n" + rows).warnings[0]
    assert from_text(folder, tmp_path, "path,label,PatientID\n" + rows, group_field="none").warnings == []


def test_one_hot_columns_allow_one_tick_and_one_of_them_alone_gets_a_warning(folder, tmp_path):
    text = "image,blue,green,red\n" + "".join(
        f"{p},{','.join(str(int(c == own)) for c in CLASSES)}\n" for p, own in ROWS
    )
    assert "one-hot columns for 3 classes" in from_text(folder, tmp_path, text, label_field="red").warnings[0]
    with pytest.raises(InputError, match="line 2: it has a 1 for blue, red, but the task is multiclass"):
        from_text(folder, tmp_path, text.replace("1,0,0", "1,0,1", 1), task="multiclass")
    with pytest.raises(InputError, match="line 2: 'green' must be 0 or 1, or empty if unknown; got 'x'"):
        from_text(folder, tmp_path, text.replace("1,0,0", "1,x,0", 1))


def test_a_missing_file_is_not_replaced_by_its_namesake_in_another_folder(folder, tmp_path):
    catalog = from_text(folder, tmp_path, FORMS["clean"] + "gone/000.png,red\n")
    assert list(catalog.skipped) == [f"{folder}/gone/000.png"]


def test_names_that_repeat_in_class_folders_go_by_the_label_or_are_refused(folder, tmp_path):
    rows = [(path.partition("/")[2], label) for path, label in ROWS]
    assert_same_samples(
        from_text(folder, tmp_path, "file,label\n" + lines("{},{}\n", rows)), catalog_of(folder)
    )
    with pytest.raises(InputError, match=r"'000\.png' could be"):
        from_text(folder, tmp_path, "file,label\n" + lines("{},is {}\n", rows))


@pytest.mark.parametrize(
    ("name", "train", "val"), [("partition", "Train", "Valid"), ("is_valid", False, True), ("is_train", 1, 0)]
)
def test_a_split_column_of_another_name_gets_a_warning_and_can_be_named(folder, tmp_path, name, train, val):
    rows = [(*row, val if n % 2 else train) for n, row in enumerate(ROWS)]
    text = f"path,label,{name}\n" + lines("{},{},{}\n", rows)
    assert f"'{name}'" in from_text(folder, tmp_path, text).warnings[0]
    held = from_text(folder, tmp_path, text, split_field=name).splits["val"].entries
    assert [entry.location for entry in held] == [str(folder / path) for path, _ in ROWS[1::2]]
