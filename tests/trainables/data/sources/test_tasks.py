"""How labels are found to be classes, tags or numbers, in each kind of source."""

import json
import tarfile

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import torch
from catalogs import catalog_of
from hypothesis import given
from hypothesis import strategies as st
from layouts import put
from samples import picture

from thawtune import Data, InputError
from thawtune.spaces.data_version import DataVersion
from thawtune.trainables.data.sources import cells, tasks
from thawtune.trainables.data.sources.lister import list_data

COUNT = 60
NAMES = ["ash", "elm", "oak"]
TICKS = [[n % 2, n // 2 % 2, n // 4 % 2] for n in range(COUNT)]  # every eighth image has no tag
LISTS = [[name for name, on in zip(NAMES, ticks, strict=True) if on] for ticks in TICKS]
INDEXES = [[NAMES.index(name) for name in tags] for tags in LISTS]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for n in range(COUNT):
        picture(n, np.random.default_rng(n), (12, 12)).save(root / f"{n}.png")
    return root


@pytest.fixture
def read(photos, tmp_path):
    """Lists a file with a header, and a row of cells for each of the first images."""

    def listed(header, rows, name="t.csv", separator=",", rules=DataVersion.V3, **keys):
        lines = [separator.join([f"{n}.png", *map(str, row)]) for n, row in enumerate(rows)]
        file = put(tmp_path / name, "\n".join([header, *lines] if header else lines))
        return list_data(Data(path=file, images=photos, **keys), rules)

    return listed


def column(values):
    return [[f'"{value}"'] for value in values]


def values_of(listing):
    return [json.loads(entry.label) for entry in listing.entries]


def assert_has_the_tags(listing):
    assert (listing.task, listing.classes) == ("multilabel", NAMES)
    assert values_of(listing) == [dict.fromkeys(tags, 1) for tags in LISTS]


def spelt(present, absent):
    return [[present if on else absent for on in ticks] for ticks in TICKS]


TAG_FORMS = {
    "0 and 1": ("path,ash,elm,oak", TICKS),
    "decimals": ("path,ash,elm,oak", spelt("1.0", "0.0")),
    "true and false": ("path,ash,elm,oak", spelt("TRUE", "False")),
    "yes and no": ("path,ash,elm,oak", spelt("Yes", "no")),
    "1 and -1": ("path,ash,elm,oak", spelt(1, -1)),
    "beside a fold": ("path,ash,elm,oak,fold", [[*ticks, n % 5] for n, ticks in enumerate(TICKS)]),
    **{f"'{mark}'": ("path,tags", column(map(mark.join, LISTS))) for mark in (" ", "|", ";", ",", ", ", "+")},
    "beside a remark": ("path,tags,remark", [["|".join(tags), "seen"] for tags in LISTS]),
    "Python's lists": ("path,labels", column(LISTS)),
    "NumPy's lists": ("path,labels", column(map(np.array, LISTS))),
}


@pytest.mark.parametrize("form", TAG_FORMS)
def test_tags_are_read_alike_in_every_form(read, form):
    assert_has_the_tags(read(*TAG_FORMS[form]))


@pytest.mark.parametrize(
    "rows",
    [
        column(TICKS),
        column(np.array(TICKS, float)),
        column(INDEXES),
        column(" ".join(map(str, own)) for own in INDEXES),
        column(",".join(map(str, reversed(own))) for own in INDEXES),  # `1,0` is not the number 1
    ],
)
def test_numbered_tags_are_named_by_the_classes(read, rows):
    assert_has_the_tags(read("path,label", rows, classes=NAMES))


def test_a_list_without_a_header_has_tags_in_further_columns(read, tmp_path):
    assert_has_the_tags(read("", LISTS))
    put(tmp_path / "classes.txt", "\n".join(NAMES))
    assert_has_the_tags(read("", TICKS, "t.txt", " "))
    assert_has_the_tags(read("", INDEXES, "t.txt", " "))


def test_a_row_for_each_tag_needs_the_setting_since_it_may_be_a_mistake(photos, tmp_path):
    rows = [f"{n}.png,{tag}" for n, tags in enumerate(LISTS) for tag in tags or [""]]
    file = put(tmp_path / "t.csv", "\n".join(["path,label", *rows]))
    with pytest.raises(InputError, match=r"disagree about 3\.png.*data\.task: multilabel"):
        list_data(Data(path=file, images=photos))
    assert_has_the_tags(list_data(Data(path=file, images=photos, task="Multi-Label")))


def test_annotations_with_several_categories_are_tags_and_keep_the_images_without_any(photos, tmp_path):
    document = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(COUNT)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
        "annotations": [{"image_id": n, "category_id": tag} for n, own in enumerate(INDEXES) for tag in own],
    }
    listing = list_data(Data(path=put(tmp_path / "a.json", json.dumps(document)), images=photos))
    listing.entries.sort(key=lambda entry: int(entry.location.rpartition("/")[2][:-4]))
    assert_has_the_tags(listing)
    assert listing.warnings == []


def test_data_frames_and_parquet_hold_tags_as_lists(photos, tmp_path):
    paths = [f"{n}.png" for n in range(COUNT)]
    for kind in (list, tuple, set, np.array):
        frame = pandas.DataFrame({"path": paths, "tags": list(map(kind, LISTS))})
        assert_has_the_tags(list_data(Data(path=frame, images=photos)))
    features = {"labels": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"path": paths, "labels": INDEXES}, metadata=metadata)
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert_has_the_tags(list_data(Data(path=tmp_path / "t.parquet", images=photos)))


def dataset(labels):
    return [(picture(n, np.random.default_rng(n), (12, 12)), label) for n, label in enumerate(labels)]


def test_a_dataset_has_tags_or_numbers_as_tensors():
    assert_has_the_tags(list_data(Data(dataset=dataset(torch.tensor(TICKS).float()), classes=NAMES)))
    assert_has_the_tags(list_data(Data(dataset=dataset(LISTS))))
    one_hot = list_data(Data(dataset=dataset(torch.eye(3)[[0, 1, 2, 1]]), classes=NAMES))
    assert (one_hot.task, [entry.label for entry in one_hot.entries]) == ("multiclass", [*NAMES, "elm"])
    pairs = list_data(Data(dataset=dataset(np.array([[0.5, 0], [2, np.nan]])), classes=["x", "y"]))
    assert (pairs.task, values_of(pairs)) == ("regression", [{"x": 0.5, "y": 0}, {"x": 2, "y": None}])
    single = list_data(Data(dataset=dataset(torch.tensor([[0.5], [2.0]]))))
    assert values_of(single) == [{"label": 0.5}, {"label": 2}]


def test_shards_have_tags_or_numbers_in_their_fields(photos, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for n in range(COUNT):
            tar.add(photos / f"{n}.png", f"{n}.png")
            tar.add(put(tmp_path / "one", "|".join(LISTS[n])), f"{n}.label")
            tar.add(put(tmp_path / "one", json.dumps({"tags": LISTS[n], "x": n / 2, "y": -n})), f"{n}.json")
    assert_has_the_tags(list_data(Data(path=tmp_path / "a.tar")))
    assert_has_the_tags(list_data(Data(path=tmp_path / "a.tar", label_field="json.tags")))
    numbers = list_data(Data(path=tmp_path / "a.tar", label_field=["json.y", "json.x"]))
    assert (numbers.task, numbers.classes) == ("regression", ["json.y", "json.x"])
    assert values_of(numbers)[:2] == [{"json.x": 0, "json.y": 0}, {"json.x": 0.5, "json.y": -1}]


@pytest.mark.thorough
def test_a_beton_file_has_tags_or_numbers_in_its_fields(tmp_path):
    ffcv = pytest.importorskip("ffcv")
    fields = {
        "image": ffcv.fields.RGBImageField(),
        "tags": ffcv.fields.NDArrayField(np.dtype("float32"), (3,)),
        "mass": ffcv.fields.FloatField(),
    }
    rows = [(np.asarray(image), np.float32(TICKS[n]), n / 4) for image, n in dataset(range(COUNT))]
    ffcv.writer.DatasetWriter(str(tmp_path / "a.beton"), fields, num_workers=1).from_indexed_dataset(rows)
    assert_has_the_tags(list_data(Data(path=tmp_path / "a.beton", label_field="tags", classes=NAMES)))
    masses = list_data(Data(path=tmp_path / "a.beton", label_field="mass"))
    assert values_of(masses) == [{"mass": n / 4} for n in range(COUNT)]


def test_an_empty_cell_is_unknown_and_a_row_of_them_is_left_out(read):
    listing = read("path,ash,elm", [[1, ""], [0, 1], ["", "NaN"], [0, 0]])
    assert values_of(listing) == [{"ash": 1, "elm": None}, {"elm": 1}, {}]
    assert list(listing.left_out.values()) == ["without a label"]


def test_columns_of_ones_and_empty_cells_are_refused(photos, tmp_path):
    rows = [",".join([f"{n}.png", *map(str, ticks)]) for n, ticks in enumerate(spelt(1, ""))]
    file = put(tmp_path / "t.csv", "\n".join(["path,ash,elm,oak", *rows]))
    with pytest.raises(InputError, match="no training image has a 0 for 'ash', 'elm', 'oak'"):
        catalog_of(file, images=photos)


COUNTS = [n * n // 16 for n in range(COUNT)]
FRACTIONS = [n / 4 for n in range(COUNT)]


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("label", FRACTIONS, "regression"),
        ("trees", COUNTS, "regression"),
        ("age", [n % 30 for n in range(COUNT)], "regression"),
        ("label", [1000 + 37 * n for n in range(COUNT)], "regression"),
        ("label", [n % 30 for n in range(COUNT)], "multiclass"),
        ("label", [10 * (n % 5) for n in range(COUNT)], "multiclass"),
        ("grade", [n % 5 for n in range(COUNT)], "multiclass"),
        ("landmark_id", COUNTS, "multiclass"),
        ("count", [n % 5 for n in range(COUNT)], None),
        ("trees", [n % 30 for n in range(COUNT)], None),
        ("label", [1000 + 37 * (n % 25) for n in range(COUNT)], None),
    ],
)
def test_numbers_are_classes_or_a_quantity_where_that_is_clear_and_else_it_asks(read, name, values, task):
    arguments = f"path,{name}", column(values)
    if task is None:
        with pytest.raises(InputError, match=r"Set data\.task to multiclass or to regression"):
            read(*arguments)
    else:
        assert read(*arguments).task == task
    assert values_of(read(*arguments, task="regression")) == [{name: value} for value in values]
    assert len({entry.label for entry in read(*arguments, task="multiclass").entries}) == len(set(values))
    assert read(*arguments, rules=DataVersion.V2).task == "multiclass"  # as an earlier run folder read it


def test_several_targets_keep_their_order_their_zeros_and_their_decimal_commas(read):
    rows = [[str(value).replace(".", ","), -n or "", "x"] for n, value in enumerate(FRACTIONS)]
    listing = read("path;mass;tilt;note", rows, separator=";", label_field=["Tilt", "mass"])
    assert (listing.task, listing.classes) == ("regression", ["tilt", "mass"])
    assert values_of(listing)[:2] == [{"mass": 0, "tilt": None}, {"mass": 0.25, "tilt": -1}]
    guessed = read("path;mass;tilt", [row[:2] for row in rows], separator=";")
    assert values_of(guessed) == values_of(listing) and "are read as the targets" in guessed.warnings[0]


@pytest.mark.parametrize(
    ("header", "rows", "keys", "message"),
    [
        ("path,mass", column([*FRACTIONS[1:], "heavy"]), {}, "'mass' must be a number.*got 'heavy'"),
        ("path,mass", column([*FRACTIONS[1:], "1e99"]), {}, "'mass' must be a number.*got '1e99'"),
        ("path,mass", column(f"{n} kg" for n in FRACTIONS), {}, "numbers with a unit"),
        ("path,mass", column(f"{250 * n:_}".replace("_", " ") for n in range(COUNT)), {}, "such as '1 000'"),
        ("path,mass", column(["980", "1.200", "2.000"]), {}, "decimals or thousands"),
        ("path,mass,tilt", [[n, n if n else "#DIV/0!"] for n in FRACTIONS], {}, "'tilt' must be a number"),
        ("path,mass", column(["980", "1,200", "2,000"]), {}, "decimals or thousands"),
        ("path,label", column(["1", "5", "1,5"]), {}, "two tags or one number"),
        ("path,label", column([[3, 4], [5, 6]]), {}, "numbers of tags, or quantities"),
        ("path,ash,elm,oak", [[0, -1, 1], *TICKS[1:]], {}, "line 2: 'elm' must be 0 or 1.*got '-1'"),
        ("path,ash,elm,oak", [[0, 2, 1], *TICKS[1:]], {"label_field": NAMES}, "line 2: 'elm' must be 0 or 1"),
        ("path,ash,elm,oak", TICKS[1:], {"task": "multiclass"}, "line 4: it has a 1 for ash, elm"),
        ("path,ash,elm,oak", TICKS, {"label_field": ["ash", "okk"]}, "Did you mean 'oak'"),
        ("path,ash,elm,oak", TICKS, {"label_field": "ash,oak"}, r"in brackets: \[ash,oak\]"),
        ("path,ash,ash,oak", TICKS, {}, "two columns are called 'ash'"),
        ("path,tags", column(["ash|elm", "elm|Ash"]), {}, "'Ash' and 'ash' one tag"),
        ("path,tags", column(["ash", "", "elm"]), {}, r"line 3: the row needs.*data\.task: multilabel"),
        ("path,finding,kind,blurry,dark", [["a", "b", *t[:2]] for t in TICKS], {}, "no label column"),
    ],
)
def test_labels_that_could_be_misread_are_refused_with_the_cause(read, header, rows, keys, message):
    with pytest.raises(InputError, match=message):
        read(header, rows, **keys)


def test_too_many_tags_are_refused(read, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_OUTPUTS", 2)
    with pytest.raises(InputError, match="3 tags or targets for 60 images"):
        read("path,ash,elm,oak", TICKS)


def split_folders(root, photos, tables):
    for place, (split, (header, rows)) in enumerate(tables.items()):
        numbers = range(20 * place, 20 * place + len(rows))
        for n in numbers:
            put(root / split / f"{n}.png", "").write_bytes((photos / f"{n}.png").read_bytes())
        lines = [",".join([f"{n}.png", *map(str, row)]) for n, row in zip(numbers, rows, strict=True)]
        put(root / split / "metadata.csv", "\n".join([header, *lines]))
    return Data(path=root)


def test_the_task_is_that_of_all_splits_whatever_the_order_of_their_columns(photos, tmp_path):
    tables = {"train": ("path,ash,elm,oak", TICKS[:20]), "val": ("path,oak,ash,elm", [[1, 0, 0], [0, 0, 1]])}
    listing = list_data(split_folders(tmp_path, photos, tables))
    assert (listing.classes, values_of(listing)[-2:]) == (NAMES, [{"oak": 1}, {"elm": 1}])


def test_a_split_with_other_columns_is_never_read_as_if_it_had_the_labels(photos, tmp_path):
    train = ("path,ash,elm,oak", TICKS[:20])
    fewer = ("path,ash,elm", [ticks[:2] for ticks in TICKS[:20]])
    with pytest.raises(InputError, match="Only one of the two has 'oak'"):
        list_data(split_folders(tmp_path / "a", photos, {"train": train, "val": fewer}))
    listing = list_data(split_folders(tmp_path / "b", photos, {"train": train, "test": fewer}))
    assert len(listing.entries) == 20 and "have no labels" in listing.warnings[0]
    competition = {
        "train": ("path,age,target", [[n, n / 2] for n in range(20)]),
        "test": ("path,age", [[n] for n in range(20)]),
    }
    with pytest.raises(InputError, match="different columns for the target: target, age"):
        list_data(split_folders(tmp_path / "c", photos, competition))


def test_a_file_of_tags_beside_folders_is_not_passed_over(photos, tmp_path):
    paths = [f"day{n % 2}/{n}.png" for n in range(COUNT)]
    for n, path in enumerate(paths):
        put(tmp_path / path, "").write_bytes((photos / f"{n}.png").read_bytes())
    rows = [",".join([path, *map(str, ticks[1:])]) for path, ticks in zip(paths, TICKS, strict=True)]
    put(tmp_path / "labels.csv", "\n".join(["path,elm,oak", *rows]))
    with pytest.raises(InputError, match="other labels than their folders"):
        list_data(Data(path=tmp_path))
    assert list_data(Data(path=tmp_path, task="multilabel")).classes == ["elm", "oak"]
    assert list_data(Data(path=tmp_path, class_level=1)).task == "multiclass"


def test_the_names_of_folders_are_classes_unless_the_task_is_given(photos, tmp_path):
    for n, name in enumerate(["1.5", "2", "1.5 2"]):
        put(tmp_path / name / "a.png", "").write_bytes((photos / f"{n}.png").read_bytes())
    assert list_data(Data(path=tmp_path)).task == "multiclass"
    assert list_data(Data(path=tmp_path, task="multilabel")).classes == ["1.5", "2"]


def test_copies_in_a_folder_for_each_tag_get_a_note_and_are_joined_if_the_task_is_given(photos, tmp_path):
    for n, tags in enumerate(LISTS):
        for tag in tags or ["no_label"]:
            put(tmp_path / tag / f"{n:02}.png", "").write_bytes((photos / f"{n}.png").read_bytes())
    assert "set data.task: multilabel" in list_data(Data(path=tmp_path)).warnings[-1]
    listing = list_data(Data(path=tmp_path, task="multilabel"))
    listing.entries.sort(key=lambda entry: entry.location[-6:])
    assert_has_the_tags(listing)


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).map(str.strip).filter(bool)))
def test_any_list_of_names_is_read_back_as_python_or_json_writes_it(names):
    assert cells.listed_items(repr(names)) == names
    assert cells.listed_items(json.dumps(names, ensure_ascii=False)) == names
