"""No score rests on a copy, a neighbouring frame or another image of the same source."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from catalogs import catalog_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import altered, meaningless, part_on_a_belt, save, scene
from sklearn.datasets import load_digits

from thawtune import InputError
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.data.splits import alignment, file_names
from thawtune.trainables.data.splits.leaks import find_leaks


def counts(catalog):
    return {name: len(split) for name, split in catalog.splits.items()}


def crossing(catalog, sources):
    """The sources that have images in two splits. `sources` is by path."""
    homes = defaultdict(set)
    for name, split in catalog.splits.items():
        for entry in split.entries:
            homes[sources[entry.location]].add(name)
    return {source for source, splits in homes.items() if len(splits) > 1}


def write_copies(root, name, split=lambda photo, copy: "", photos=30, copy_of=altered):
    rng, sources = np.random.default_rng(0), {}
    for photo in range(photos):
        for copy in range(3):
            path = root / split(photo, copy) / "ab"[photo % 2] / name(photo, copy)
            sources[str(save(copy_of(scene(photo, (80, 80)), rng), path))] = photo
    return sources


def unlike(photo, rng):
    """So that the names alone can tell."""
    return scene(rng.integers(10**6))


@pytest.mark.parametrize(
    "name",
    [
        lambda photo, copy: f"IMG_{photo}_jpg.rf.{meaningless(photo, copy)}.jpg",
        lambda photo, copy: f"{photo}{('', '_flip', '_rot90')[copy]}.jpg",
        lambda photo, copy: f"scan{photo}{('', ' - Copy', ' - Copy (2)')[copy]}.png",
        lambda photo, copy: f"aug_{copy}_leaf{photo}.png",
        lambda photo, copy: f"GX{photo:04}_frame_{copy:06}.jpg",
        lambda photo, copy: f"clip{photo}_mp4-{copy:04}_jpg.rf.{meaningless(photo, copy)}.jpg",
        lambda photo, copy: f"take {photo}/Frame{copy}.jpg",
    ],
)
def test_images_that_are_named_as_relatives_stay_on_one_side(tmp_path, name):
    sources = write_copies(tmp_path, name, copy_of=unlike)
    catalog = catalog_of(tmp_path, class_level=1)
    assert not crossing(catalog, sources) and counts(catalog) == {"train": 72, "val": 18}
    assert "90 images that are named as" in catalog.split_notes[0] and "30 groups" in catalog.split_notes[0]


@pytest.mark.parametrize(
    "name", ["IMG_{:04}.jpg", "DSC{:05}.JPG", "apple_rot_{}.jpg", "cat ({}).jpg", "picture_frameless_{}.jpg"]
)
def test_a_mere_count_ties_nothing_together(name):
    entries = [Entry(f"/data/{'ab'[n % 2]}/{name.format(n)}", "ab"[n % 2]) for n in range(900)]
    assert set(file_names.photo_keys(entries)) == set(file_names.recording_keys(entries)[0]) == {None}


def test_splits_that_each_count_from_one_are_not_related(tmp_path):
    def name(photo, copy):
        return f"{photo % 10}{('', '_flip', '_blur')[copy]}.png"

    write_copies(tmp_path, name, lambda photo, copy: ("train", "val")[photo // 10], 20, unlike)
    assert counts(catalog_of(tmp_path)) == {"train": 30, "val": 30}


def test_altered_copies_with_meaningless_names_stay_on_one_side(tmp_path):
    sources = write_copies(tmp_path, lambda photo, copy: f"{meaningless(photo, copy)}.jpg")
    catalog = catalog_of(tmp_path)
    assert (
        not crossing(catalog, sources) and "90 near-identical pictures (30 groups" in catalog.split_notes[0]
    )
    assert crossing(catalog_of(tmp_path, group_field="none"), sources)


def test_frames_with_meaningless_names_stay_on_one_side(tmp_path):
    sources = {}
    for clip in range(10):
        for frame in range(15):
            image = scene(clip, (99, 66)).crop((2 * frame, 0, 2 * frame + 66, 66))
            sources[str(save(image, tmp_path / "ab"[clip % 2] / f"{meaningless(clip, frame)}.jpg"))] = clip
    catalog = catalog_of(tmp_path)
    assert not crossing(catalog, sources) and counts(catalog) == {"train": 120, "val": 30}
    assert "30 validation images come from only 2 groups" in catalog.split_notes[1]


def test_copies_meet_where_not_every_pair_is_compared(monkeypatch):
    monkeypatch.setattr(alignment, "_LEAF", 64)
    rng = np.random.default_rng(0)
    copies = [altered(scene(photo, (80, 80)), rng) for _ in range(2) for photo in range(128)]
    pairs, distances = alignment.closest_pairs(np.stack([copy.resize((32, 32)) for copy in copies]))
    close = pairs[distances < 0.1]
    assert len(close) >= 110 and (close[:, 1] - close[:, 0] == 128).all()


@pytest.mark.matrix
@pytest.mark.parametrize("split", [lambda n: "", lambda n: "val" if n % 10 < 2 else "train"])
def test_parts_on_a_belt_are_not_grouped(tmp_path, split):
    rng = np.random.default_rng(0)
    for n in range(200):
        save(part_on_a_belt(rng, n % 2), tmp_path / split(n) / ("sound", "flawed")[n % 2] / f"IMG_{n:04}.jpg")
    catalog = catalog_of(tmp_path)
    assert counts(catalog) == {"train": 160, "val": 40} and not catalog.split_notes


def write_years_of_places(root):
    """Each year has the place's fine pattern, under a fainter one of its own."""
    rng, sources = np.random.default_rng(0), {}
    for place in range(40):
        ground = rng.normal(0, 35, (24, 24, 1))
        for year in range(3):
            pixels = (
                (128 + ground + rng.normal(0, 18, (24, 24, 1)).repeat(3, 2)).clip(0, 255).astype(np.uint8)
            )
            path = root / "ab"[place % 2] / f"{meaningless(place, year)}.png"
            sources[str(save(Image.fromarray(pixels).resize((64, 64)), path))] = place
    return sources


def test_years_of_one_place_stay_on_one_side_of_our_own_split(tmp_path):
    sources = write_years_of_places(tmp_path)
    catalog = catalog_of(tmp_path)
    assert not crossing(catalog, sources) and "look much like others" in catalog.split_notes[0]
    assert len({entry.group for split in catalog.splits.values() for entry in split.entries}) == 40
    assert len(crossing(catalog_of(tmp_path, group_field="none"), sources)) > 10


def test_look_alikes_cost_a_given_split_no_image(tmp_path):
    for number, path in enumerate(map(Path, write_years_of_places(tmp_path / "train"))):
        if number % 4 == 0:
            save(Image.open(path), tmp_path / "val" / path.parent.name / path.name)
            path.unlink()
    assert counts(catalog_of(tmp_path)) == {"train": 90, "val": 30}


@pytest.mark.thorough
def test_handwritten_digits_are_not_grouped():
    digits = load_digits()
    dataset = list(
        zip((digits.images[:400] * 15).astype(np.uint8), digits.target[:400].tolist(), strict=True)
    )
    assert not catalog_of(dataset=dataset).split_notes


def test_identical_files_stay_on_one_side_whatever_the_settings(tmp_path):
    sources = write_copies(
        tmp_path, lambda photo, copy: f"{photo}-{copy}.png", copy_of=lambda photo, rng: photo
    )
    assert not crossing(catalog_of(tmp_path, group_field="none"), sources)


def test_a_class_of_one_recording_is_split_by_time(tmp_path):
    for n in range(100):
        save(scene(n), tmp_path / "ab"[n // 50] / f"frame_{n % 50}.png")
    catalog = catalog_of(tmp_path)
    frames = sorted(
        int(e.location.split("_")[-1][:-4]) for e in catalog.splits["val"].entries if e.label == "a"
    )
    assert frames == list(range(frames[0], frames[0] + 10)) and "split by time" in catalog.split_notes[1]


def leaking(photo, copy):
    return "valid" if copy == 0 and photo < 10 else "train"


def test_a_given_split_loses_the_training_relatives_of_what_is_scored(tmp_path):
    sources = write_copies(tmp_path, lambda photo, copy: f"{meaningless(photo, copy)}.jpg", leaking)
    catalog = catalog_of(tmp_path)
    assert not crossing(catalog, sources) and counts(catalog) == {"train": 60, "val": 10}
    assert "Leaving out 20 training images" in catalog.split_notes[1]
    kept = catalog_of(tmp_path, keep_split=True)
    assert counts(kept) == {"train": 80, "val": 10} and "too high" in kept.split_notes[0]


def test_where_every_image_leaks_some_go_unscored_so_that_half_of_the_training_images_stay(tmp_path):
    sources = write_copies(
        tmp_path, "{}_aug{}.png".format, lambda photo, copy: "train" if copy else "val", 20
    )
    catalog = catalog_of(tmp_path)
    assert not crossing(catalog, sources) and counts(catalog) == {"train": 20, "val": 10}
    assert len(catalog.unscored) == 10 and "Not scoring 10 validation images" in catalog.split_notes[2]


def test_a_test_image_has_no_copy_among_the_validation_images_which_a_refit_trains_on(images, tmp_path):
    root = shutil.copytree(images, tmp_path / "images")
    (root / "test/red").mkdir(parents=True)
    shutil.copy(root / "val/red/000.png", root / "test/red/other.png")
    assert counts(catalog_of(root)) == {"train": 33, "val": 17, "test": 1}


ENTRIES = st.tuples(
    st.sampled_from("ab"), st.sampled_from(["train", "val", "test"]), st.sampled_from(["", *"wxyz"])
)


@given(st.lists(ENTRIES, max_size=40))
def test_after_parting_no_group_spans_two_splits_and_each_class_keeps_half_of_its_training_images(rows):
    entries = [Entry(str(number), *row) for number, row in enumerate(rows)]
    leaks = find_leaks(entries)
    kept = [entry for entry in entries if entry not in (*leaks.unused, *leaks.unscored)]
    assert len({(e.group, e.split) for e in kept if e.group}) == len({e.group for e in entries if e.group})
    for label in "ab":
        before, after = (sum(e[1:3] == (label, "train") for e in part) for part in (entries, kept))
        assert 2 * after >= before


def write_table(root, **columns):
    rows = [",".join(["path", "label", *columns])]
    for n in range(60):
        save(scene(n), root / f"{n}.png")
        rows.append(",".join([f"{n}.png", "ab"[n % 2], *(str(value(n)) for value in columns.values())]))
    (root / "labels.csv").write_text("\n".join(rows))
    return root / "labels.csv"


@pytest.mark.parametrize("column", ["plant_id", "Site ID", "fieldID", "session", "scan_uuid"])
def test_an_id_that_repeats_is_a_group_unless_the_user_says_otherwise(tmp_path, column):
    table = write_table(tmp_path, **{column: lambda n: n // 6, "class_id": lambda n: n % 2})
    sources = {str(tmp_path / f"{n}.png"): n // 6 for n in range(60)}
    catalog = catalog_of(table)
    assert not crossing(catalog, sources) and counts(catalog) == {"train": 48, "val": 12}
    assert len(catalog.split_notes) == 2 and f"the same '{column}'" in catalog.split_notes[0]
    assert crossing(catalog_of(table, group_field="none"), sources)


def test_an_id_that_would_leave_nothing_to_validate_on_is_named(tmp_path):
    catalog = catalog_of(write_table(tmp_path, plant_id=lambda n: n // 6, camera_id=lambda n: n % 3))
    assert counts(catalog) == {"train": 48, "val": 12}
    assert "says nothing about a new 'camera_id'" in catalog.split_notes[1]


def test_a_split_field_is_refused_where_there_are_no_columns(images):
    with pytest.raises(InputError, match=r"data\.split_field: only a table has a column 'fold'"):
        catalog_of(images, split_field="fold")
    assert catalog_of(images, split_field="none").key == catalog_of(images).key
