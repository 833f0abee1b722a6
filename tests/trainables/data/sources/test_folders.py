import shutil
import unicodedata

import pytest
from catalogs import assert_same_samples, catalog_of
from samples import write_folder

from thawtune import InputError


def names(catalog, split):
    return {entry.location for entry in catalog.splits[split].entries}


def test_class_folders_get_a_seeded_stratified_split(tmp_path):
    write_folder(tmp_path, (40, 10, 2))
    catalog = catalog_of(tmp_path)
    assert (catalog.counts("train").tolist(), catalog.counts("val").tolist()) == ([32, 8, 1], [8, 2, 1])
    assert (
        names(catalog, "val")
        == names(catalog_of(tmp_path), "val")
        != names(catalog_of(tmp_path, seed=1), "val")
    )
    part = catalog_of(tmp_path, train_fraction=0.25)
    assert (part.counts("train").tolist(), names(part, "val")) == ([8, 2, 1], names(catalog, "val"))


def test_a_messy_folder_gives_the_same_samples_as_a_clean_one(images, tmp_path):
    shutil.copytree(images / "train", tmp_path / "Train")
    (tmp_path / "VALID").symlink_to(images / "val")
    red = tmp_path / "Train/red"
    (red / "010.png").rename(red / "010.PNG")
    (red / "0").mkdir()
    (red / "000.png").rename(red / "0/é 花.png")
    (red / "loop").symlink_to(red)
    (red / "up").symlink_to(tmp_path / "Train")
    for litter in (".DS_Store", "._001.png", "Thumbs.db", "desktop.ini"):
        (red / litter).write_text("x")
    for litter in ("Train/.ipynb_checkpoints", "Train/red/.ipynb_checkpoints", "__MACOSX/Train"):
        shutil.copytree(images / "val/red", tmp_path / litter)
    catalog = catalog_of(tmp_path)
    assert_same_samples(catalog, catalog_of(images))
    assert (catalog.warnings, catalog.fingerprint) == ([], catalog_of(images).fingerprint)


def test_a_class_may_be_called_train_and_numbers_sort_as_numbers(tmp_path):
    assert catalog_of(write_folder(tmp_path / "a", 3, classes=("bus", "test", "train"))).classes == [
        "bus",
        "test",
        "train",
    ]
    assert catalog_of(write_folder(tmp_path / "b", 3, classes=("10", "9"))).classes == ["9", "10"]


def test_an_accent_as_a_mac_stores_it_is_the_same_class(tmp_path):
    write_folder(tmp_path / "train", 3, classes=("café", "tea"))
    write_folder(tmp_path / "val", 1, 1, (unicodedata.normalize("NFD", "café"), "tea"))
    assert catalog_of(tmp_path).counts("val").tolist() == [1, 1]


def test_a_class_missing_from_validation_keeps_its_index_and_one_found_only_there_is_an_error(tmp_path):
    write_folder(tmp_path / "train", 3)
    write_folder(tmp_path / "validation", 2, 1, ("blue", "red"))
    catalog = catalog_of(tmp_path)
    assert catalog.splits["val"].labels.tolist() == [0, 0, 2, 2]
    assert catalog.warnings == ["These classes have no val images, so they are not scored: green."]
    write_folder(tmp_path / "validation", 2, 2, ("Green",))
    with pytest.raises(InputError, match=r"'Green' is in the val split but not .* Did you mean 'green'"):
        catalog_of(tmp_path)


def test_unreadable_files_are_named_and_skipped_up_to_a_share(images, tmp_path):
    shutil.copytree(images, tmp_path, dirs_exist_ok=True)
    (tmp_path / "train/red/empty.jpg").touch()
    (tmp_path / "val/red/cut.png").write_bytes((images / "val/red/000.png").read_bytes()[:200])
    catalog = catalog_of(tmp_path)
    assert sorted(name.rpartition("/")[2] for name in catalog.skipped) == ["cut.png", "empty.jpg"]
    assert_same_samples(catalog, catalog_of(images))
    (tmp_path / "train/red/gone.jpg").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"3 of 54 images cannot be read.*gone.jpg"):
        catalog_of(tmp_path)


def test_the_same_image_on_both_sides_is_not_trained_on(images, tmp_path):
    shutil.copytree(images, tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "train/red/000.png", tmp_path / "val/red/copy.png")
    catalog = catalog_of(tmp_path)
    grouped, left_out = catalog.warnings
    assert "2 identical files" in grouped and "train/red/000.png" in left_out
    assert [len(split) for split in catalog.splits.values()] == [32, 19]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (("train", "val", "valid"), "could be the val split"),
        (("val", "test"), "no train/"),
        (("train", "extra"), "a split or a class"),
    ],
)
def test_an_ambiguous_layout_is_refused(tmp_path, folders, message):
    for folder in folders:
        write_folder(tmp_path / folder, 2)
    with pytest.raises(InputError, match=message):
        catalog_of(tmp_path)


def test_a_long_scan_shows_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("thawtune.trainables.data.sources.listing.ProgressTicker.interval", 0)
    catalog_of(write_folder(tmp_path, 3))
    assert "Checking images: 4 of 9" in capsys.readouterr().err
