import io
import json
import random
import re
import tempfile
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from catalogs import assert_same_samples, catalog_of
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import WRITERS, put
from samples import picture

from thawtune import Data, InputError
from thawtune.spaces.data_version import DataVersion
from thawtune.trainables.data.sources.lister import list_data

Sample = namedtuple("Sample", "name label split content")
NAMES = ["cat", "NA", "null", "red fox", "café", "train station", "with_mask", "a,b", "花", "7up"]


def png(seed):
    picture(seed, np.random.default_rng(seed), (12, 10)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@pytest.mark.matrix
@pytest.mark.parametrize("write", WRITERS)
@settings(max_examples=15)
@given(
    counts=st.dictionaries(st.sampled_from(NAMES), st.integers(3, 6), min_size=2, max_size=4),
    held=st.sampled_from([(), ("val",), ("test",), ("val", "test")]),
    seed=st.integers(0, 10**6),
)
def test_every_layout_and_spelling_gives_the_same_classes_labels_and_splits(write, counts, held, seed):
    places = [(label, split) for label, count in counts.items() for split in ("train",) * count + held]
    samples = [Sample(f"p{n:03}.png", label, split, png(n)) for n, (label, split) in enumerate(places)]
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as other:
        for sample in samples:
            put(Path(plain, sample.split, sample.label, sample.name), sample.content)
        expected = catalog_of(plain)
        assert (expected.classes, sum(map(len, expected.splits.values()))) == (sorted(counts), len(samples))
        assert_same_samples(catalog_of(**write(Path(other), samples, random.Random(seed))), expected)


def filed(root, pattern, count=12):
    """`pattern` may use the image's number `n`, its `label`, and the unrelated `half` and `third`."""
    for n in range(count):
        put(root / pattern.format(n=n, label="ab"[n % 2], half=n // 2 % 2, third=n % 3), png(n))
    return root


@pytest.mark.parametrize("outer", ["fold_{third}", "{third}0X", "site {half}/scans"])
def test_folders_that_all_hold_the_same_ones_are_refused_with_the_setting_that_resolves_it(tmp_path, outer):
    level = outer.count("/") + 2
    with pytest.raises(
        InputError, match=f"set data.class_level: {level}; if the outer, set data.class_level: 1"
    ):
        catalog_of(filed(tmp_path, outer + "/{label}/{n}.png"))
    assert catalog_of(tmp_path, class_level=level).classes == ["a", "b"]
    assert catalog_of(tmp_path, class_level=1).classes != ["a", "b"]


def test_years_within_classes_are_no_classes(tmp_path):
    assert catalog_of(filed(tmp_path, "{label}/202{half}/{n}.png")).classes == ["a", "b"]


def labelled(root, name="train.csv", header="id,label"):
    put(root / name, header + "\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(12)))


@pytest.mark.parametrize("others", ["test_images/t{n}.png", "test/t{n}.png", "previews/t{n}.png"])
def test_a_competitions_folder_is_read_by_its_table(tmp_path, others):
    labelled(filed(filed(tmp_path, others, 4), "train_images/{n}.png"))
    put(tmp_path / "sample_submission.csv", "id,label\n" + "".join(f"t{n},a\n" for n in range(4)))
    assert_same_samples(catalog_of(tmp_path), catalog_of(tmp_path / "train.csv"))
    assert catalog_of(tmp_path).classes == ["a", "b"]


@pytest.mark.parametrize("pattern", ["{label}/Patient_{third}/{n}.png", "{label}/person{third}_scan_{n}.png"])
def test_a_patient_that_paths_name_stays_on_one_side(tmp_path, pattern):
    catalog = catalog_of(filed(tmp_path, pattern))
    train, val = (
        {int(re.search(r"(\d+)\.png", e.name)[1]) % 3 for e in s.entries} for s in catalog.splits.values()
    )
    assert (len(train), len(val), train & val) == (2, 1, set()) and "count as a group" in catalog.warnings[0]
    assert catalog_of(tmp_path, group_field="none").warnings == []


@pytest.mark.parametrize("pattern", ["person_{half}/{n}.png", "{label}/case_{n}.png"])
def test_persons_that_are_the_classes_and_numbered_images_are_no_groups(tmp_path, pattern):
    assert catalog_of(filed(tmp_path, pattern)).warnings == []


def test_folders_that_could_be_finer_classes_or_none_get_a_warning(tmp_path):
    for pattern in ("dog/{label} hound/{n}.png", "cat/{label} tabby/{n}.png"):
        filed(tmp_path / "finer", pattern)
    assert "set data.class_level: 2" in catalog_of(tmp_path / "finer").warnings[0]
    assert len(catalog_of(tmp_path / "finer", class_level=2).classes) == 4
    filed(filed(tmp_path / "none", "{label}/{n}.png"), "Unlabeled/{n}.png")
    assert "despite the name: Unlabeled" in catalog_of(tmp_path / "none").warnings[0]


def test_masks_are_found_beside_photos_with_brackets_in_their_names(tmp_path):
    for ending in ("", "_mask", "_mask_1"):
        filed(tmp_path, "{label}/scan ({n})" + ending + ".png")
    assert sum(map(len, catalog_of(tmp_path).splits.values())) == 12


def test_photos_and_their_segmentations_are_no_classes(tmp_path):
    with pytest.raises(InputError, match="look like parts of a data set"):
        catalog_of(filed(filed(tmp_path, "JPEGImages/{n}.png"), "SegmentationClass/{n}.png"))


def test_parts_are_no_classes(tmp_path):
    with pytest.raises(InputError, match="look like parts of a data set"):
        catalog_of(filed(tmp_path, "skin_images_part_{half}/{n}.png"))


def test_a_split_without_labels_is_left_out_with_a_warning(tmp_path):
    catalog = catalog_of(filed(filed(tmp_path, "train/{label}/images/{n}.png"), "val/images/v{n}.png", 3))
    assert (catalog.classes, sum(map(len, catalog.splits.values()))) == (["a", "b"], 12)
    assert "Not used" in catalog.warnings[0]


def test_photos_of_masks_are_no_masks(tmp_path):
    catalog = catalog_of(filed(filed(tmp_path, "mask/{n}_mask.png"), "no_mask/{n}.png"))
    assert sum(map(len, catalog.splits.values())) == 24


def test_an_older_run_folders_data_is_read_as_it_was(tmp_path):
    for kind in ("images", "masks"):
        filed(tmp_path, "fold_{half}/{label}/" + kind + "/{n}.png")
    entries = list_data(Data(path=tmp_path), DataVersion.V1).entries
    assert (len(entries), {entry.label for entry in entries}) == (24, {"fold_0", "fold_1"})


def test_a_table_may_name_images_in_an_archive_beside_it(tmp_path):
    labelled(tmp_path)
    with zipfile.ZipFile(tmp_path / "photos.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(12):
            archive.writestr(f"photos\\{n}.png", png(n))
    assert catalog_of(tmp_path / "train.csv", images=tmp_path / "photos.ZIP").counts("train").tolist() == [
        5,
        5,
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", b"PK", "not a readable zip archive"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.jsonl", "[1]", "line 1: each line must be one JSON object"),
        ("a.jsonl", "[" * 10**5, "line 1: each line must be one JSON object"),
        ("a.jsonl", json.dumps(dict.fromkeys(map(str, range(1001)))), "1,000 different keys"),
    ],
    ids=range(5),
)
def test_a_broken_file_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        catalog_of(put(tmp_path / name, content))


def test_an_archive_writes_nothing_outside_its_outline(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(f"../../{tmp_path}/labels.csv", "x")
    with pytest.raises(InputError, match="leads out of it"):
        catalog_of(tmp_path / "a.zip")
    assert not (tmp_path / "labels.csv").exists()
