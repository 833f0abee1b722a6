"""`data.sample`: which files are read at all, and which may be added later."""

import os
import pickle
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from catalogs import pixels
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import altered, meaningless, part_on_a_belt, save, scene

from thawtune import Data, StorageError
from thawtune.trainables.data.added_images import with_more_images
from thawtune.trainables.data.catalog import build_catalog
from thawtune.trainables.data.loaders import decoded
from thawtune.trainables.data.sources.entry_table import EntryTable
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.sources.sampling import take_sample
from thawtune.trainables.problems.named_values import NamedValues, values_label


def sampled(entries, size, task="multiclass"):
    listing = Listing("decoded", list(entries), task=task)
    take_sample(listing, size)
    return listing


def entries_of(counts, root="/data"):
    return [
        Entry(f"{root}/{label}/{n}.jpg", str(label))
        for label, count in enumerate(counts)
        for n in range(count)
    ]


@given(st.lists(st.integers(1, 400), min_size=2, max_size=6), st.integers(1, 600), st.randoms())
def test_a_sample_has_each_class_in_proportion_whatever_the_order_or_the_place(counts, size, rng):
    entries = entries_of(counts)
    listing = sampled(entries, size)
    assert sorted(listing.entries + listing.reserve) == sorted(entries)
    drawn = Counter(entry.label for entry in listing.entries)
    for label, count in enumerate(counts):
        wanted = min(count, max(25, size * count / sum(counts)))
        assert abs(drawn[str(label)] - wanted) <= len(counts) and drawn[str(label)] >= min(count, 25)
    moved = entries_of(counts, "/some/other/place")
    rng.shuffle(moved)
    assert sorted(e.short_name.split("/", 1)[1] for e in sampled(moved, size).entries) == sorted(
        e.short_name.split("/", 1)[1] for e in listing.entries
    )


def test_every_beginning_of_the_reserve_has_the_classes_in_proportion():
    reserve = sampled(entries_of([3000, 1000]), 400).reserve
    assert [Counter(entry.label for entry in reserve[:n])["1"] for n in (40, 400, 2000)] == [10, 100, 500]


def test_a_rare_tag_is_in_the_sample():
    tags = [{"leaf": 1} | ({"rust": 1} if n % 500 == 7 else {}) for n in range(5000)]
    entries = [Entry(f"/data/{n}.jpg", values_label(own)) for n, own in enumerate(tags)]
    assert sum("rust" in entry.label for entry in sampled(entries, 100, "multilabel").entries) == 10


TEXT = st.text(st.characters(max_codepoint=0xDFFF), max_size=6)
ENTRIES = st.builds(
    Entry, TEXT, TEXT | TEXT.map(NamedValues), TEXT, TEXT, TEXT, *[st.integers(0, 2**40)] * 2, TEXT
)


@given(st.lists(ENTRIES, max_size=5))
def test_a_table_of_entries_gives_them_back(entries):
    table = pickle.loads(pickle.dumps(EntryTable(entries)))
    assert (list(table), table[1:3]) == (entries, entries[1:3])
    assert [type(entry.label) for entry in table] == [type(entry.label) for entry in entries]


@pytest.fixture
def photos(tmp_path):
    for seed in range(240):
        save(scene(seed), tmp_path / "photos" / "ab"[seed % 2] / f"{meaningless(seed)}.png")
    return tmp_path / "photos"


@pytest.fixture
def files_read(monkeypatch):
    names = []
    read = Entry.read
    monkeypatch.setattr(Entry, "read", lambda entry: names.append(entry.name) or read(entry))
    return names


def built(path, **keys):
    data = Data(**{"path": path, "image_size": 16, "sample": 60, "val_fraction": 0.4} | keys)
    listing = list_data(data)
    return build_catalog(listing, data, 0), listing, data


def test_only_the_sample_is_read_and_what_was_verified_is_not_read_again(photos, files_read):
    catalog, listing, data = built(photos)
    assert set(files_read) == {entry.name for entry in listing.entries} and len(listing.entries) == 60
    assert (catalog.training_images, catalog.checked_images) == (216, 36)
    files_read.clear()
    assert list_data(data).entries == listing.entries and not files_read
    assert len(list_data(data.model_copy(update={"sample": 100})).entries) == 100 and len(files_read) == 40


def test_a_file_that_has_changed_under_its_old_date_is_hashed_and_decoded_again(photos):
    before, listing, _ = built(photos)
    path = listing.entries[0].location
    dates = os.stat(path)
    scene(999).save(path)
    os.utime(path, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    after, _, _ = built(photos)
    assert (
        sum((pixels(before, name) != pixels(after, name)).any((1, 2, 3)).sum() for name in ("train", "val"))
        == 1
    )


def test_a_split_travels_in_arrays_that_need_no_copy(photos):
    split = built(photos, sample=None)[0].splits["train"]
    buffers = []
    content = pickle.dumps(split, protocol=5, buffer_callback=buffers.append)
    assert b".png" not in content
    assert list(pickle.loads(content, buffers=buffers).entries) == split.entries


def test_without_room_in_the_cache_the_same_pixels_are_streamed_and_verified(photos, tmp_path, monkeypatch):
    expected = pixels(built(photos, image_size=48)[0], "train")
    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path / "small disk"))
    monkeypatch.setattr(decoded, "has_room", lambda size: False)
    catalog, _, _ = built(photos, image_size=48)
    assert (pixels(catalog, "train") == expected).all()
    assert sum(path.stat().st_size for path in tmp_path.glob("small disk/*/images-*")) < expected.size / 3
    scene(999).save(catalog.splits["train"].entry(0).location)
    with pytest.raises(StorageError, match="differs from the file that the sweep started with"):
        pixels(catalog, "train")


def test_added_images_follow_the_sample_and_a_larger_limit_holds_a_smaller_one(photos):
    catalog, listing, data = built(photos)
    some, _ = with_more_images(catalog, listing, data, 100)
    more, _ = with_more_images(some, listing, data, 1000)
    assert (some.key, more.checked_images) == (catalog.key, 216)
    assert more.training(None) is catalog.splits["train"] and len(more.training(20)) == 20
    assert list(more.training(150).entries[:90]) == list(some.training(90).entries)
    whole = more.training(216)
    assert len({entry.name for entry in (*whole.entries, *catalog.splits["val"].entries)}) == 240
    assert [more.classes[label] for label in whole.labels] == [entry.label for entry in whole.entries]


def with_reserve(listing, paths):
    extra = [Entry(str(path), path.parent.name) for path in paths]
    return replace(listing, reserve=extra + listing.reserve)


def test_no_copy_of_a_scored_image_is_added(photos):
    catalog, listing, data = built(photos)
    first, second, third = (catalog.splits["val"].entry(sample) for sample in range(3))
    folder = photos / first.label
    rng = np.random.default_rng(0)
    copies = [shutil.copy(first.location, folder / "same bytes.png")]
    copies.append(save(scene(998), folder / os.path.basename(second.location).replace(".png", "_flip.png")))
    copies += [
        save(altered(Image.open(third.location), rng), folder / f"{meaningless('c', n)}.png")
        for n in range(30)
    ]
    more, _ = with_more_images(catalog, with_reserve(listing, copies), data, 1000)
    assert {entry.name for entry in more.added.entries} == {entry.name for entry in listing.reserve}


def test_pictures_from_a_fixed_camera_are_no_copies(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(200):
        save(part_on_a_belt(rng, number % 2), tmp_path / "ab"[number % 2] / f"{meaningless(number)}.png")
    catalog, listing, data = built(tmp_path)
    assert len(with_more_images(catalog, listing, data, 1000)[0].added) >= 0.95 * len(listing.reserve)


@pytest.mark.parametrize("column", ["patient", "order_id"])
def test_no_image_of_a_scored_group_is_added_and_the_others_keep_their_groups(photos, column):
    paths = sorted(photos.rglob("*.png"))
    owners = {str(path): f"p{place // 6}" for place, path in enumerate(paths)}
    rows = [f"{path},{path.parent.name},{owners[str(path)]}" for path in paths]
    (photos / "labels.csv").write_text("\n".join([f"image,label,{column}", *rows]))
    catalog, listing, data = built(photos / "labels.csv", sample=100)
    more, _ = with_more_images(catalog, listing, data, 1000)
    scored = {owners[entry.name] for entry in catalog.splits["val"].entries}
    assert {entry.name for entry in more.added.entries} == {
        e.name for e in listing.reserve if owners[e.name] not in scored
    }
    grouped = {(owners[e.name], e.group) for e in more.training(1000).entries if e.group}
    assert len(grouped) == len(dict(grouped)) == len({group for _, group in grouped}) > 10
