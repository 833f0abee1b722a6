"""WebDataset shards and FFCV files."""

import gzip
import importlib.util
import json
import sys
import threading

import numpy as np
import pytest
import webdataset
from catalogs import assert_same_samples, catalog_of, pixels
from samples import CLASSES, write_folder
from torchvision import datasets
from trials import Rig, differing

from thawtune import Data, InputError, ThawtuneError
from thawtune.trainables.data.loaders import shards
from thawtune.trainables.data.pack import write_pack
from thawtune.trainables.io import node_cache
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Assignment

needs_ffcv = pytest.mark.skipif(importlib.util.find_spec("ffcv") is None, reason="needs thawtune[ffcv]")
FORMATS = ["webdataset", pytest.param("ffcv", marks=needs_ffcv)]


def pack(source, to, kind, **keys):
    write_pack(
        catalog_of(source, **keys), Data(path=source, image_size=16, **keys), Folder(to), kind == "ffcv"
    )
    return to


def write_shards(folder, pattern, broken=(), field="png"):
    with webdataset.ShardWriter(str(pattern), maxcount=12, verbose=0) as writer:
        for index, (path, label) in enumerate(datasets.ImageFolder(folder).samples):
            with open(path, "rb") as file:
                content = b"not an image" if index in broken else file.read()
            meta = json.dumps({"name": CLASSES[label]}).encode()
            writer.write({"__key__": f"{index:04}", field: content, "cls": label, "json": meta})


@pytest.fixture(scope="module")
def beton(images, tmp_path_factory):
    return pack(images, tmp_path_factory.mktemp("beton"), "ffcv")


@pytest.mark.matrix
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_a_pack_gives_the_same_classes_split_and_ids(tmp_path, kind, fit):
    # FFCV resizes training images twice and crops up to half a pixel aside. Two samples differ by some 45.
    source = write_folder(tmp_path / "source", 10)
    packed = catalog_of(pack(source, tmp_path / "pack", kind, fit=fit), fit=fit)
    assert_same_samples(packed, catalog_of(source, fit=fit), tolerance=12 * (kind == "ffcv"))
    assert np.array_equal(pixels(packed, "val"), pixels(catalog_of(source, fit=fit), "val"))
    again = catalog_of(pack(tmp_path / "pack", tmp_path / "again", "webdataset", fit=fit), fit=fit)
    assert_same_samples(again, catalog_of(source, fit=fit), tolerance=12 * (kind == "ffcv"))


def test_webdataset_itself_reads_our_shards(images, tmp_path):
    shard = pack(images, tmp_path, "webdataset") / "val-00000.tar"
    samples = list(webdataset.WebDataset(str(shard), shardshuffle=False).decode("pil").to_tuple("png", "cls"))
    assert sorted(label for _, label in samples) == [0] * 6 + [1] * 6 + [2] * 6


@pytest.mark.matrix
@pytest.mark.parametrize("kind", FORMATS)
def test_training_from_a_pack_repeats_restores_and_scores_like_the_folder(images, tmp_path, kind):
    space, data = {"head_epoch": 1, "batch_multiplier": 2, "sampling": "balanced"}, {"augment": "standard"}
    rig = Rig(pack(images, tmp_path / "pack", kind), tmp_path, space, data=data)
    whole = rig.train()
    checkpoints = [report.checkpoint for report, _ in whole]
    assert not differing(rig.train(checkpoints[:1])[-1][1], whole[-1][1])
    plain = Rig(images, tmp_path, space, data={"test": str(images / "val"), "keep_split": True})
    object.__setattr__(plain.job, "folder", rig.folder)
    scored = plain.begin(checkpoints, purpose="score").step().metrics
    assert scored["test_loss"] == pytest.approx(whole[-1][0].metrics["val_loss"], abs=1e-5)


@pytest.mark.parametrize("pattern", ["train-{0..2}.tar", "train-*.tar"])
def test_a_users_shards_by_pattern_with_fields_of_their_own(images, tmp_path, pattern):
    write_shards(images / "train", tmp_path / "train-%d.tar", field="photo")
    write_shards(images / "val", tmp_path / "val-%d.tar", field="photo")
    keys = {"val": tmp_path / "val-*.tar", "image_field": "photo"}
    assert_same_samples(catalog_of(tmp_path / pattern, label_field="json.name", **keys), catalog_of(images))
    assert_same_samples(catalog_of(tmp_path / pattern, classes=CLASSES, **keys), catalog_of(images))
    with pytest.raises(InputError, match=r"no image among the fields .* Set data\.image_field"):
        catalog_of(tmp_path / pattern)


def test_a_streamed_epoch_sees_each_sample_once_in_a_seeded_order(images, tmp_path, monkeypatch):
    monkeypatch.setattr("thawtune.trainables.data.loaders.shards._WINDOW", 8)
    monkeypatch.setattr(node_cache, "KEPT_BYTES", 1000)
    write_shards(images / "train", tmp_path / "%d.tar")
    catalog = catalog_of(tmp_path / "*.tar")
    reader, ids = catalog.open("train", 2), np.arange(27)
    assert reader.table is None
    first, again, other = (reader.shuffle(ids, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist() and sorted(first) == ids.tolist()
    streamed = np.concatenate([part.images for part in reader.read(np.array_split(first, 9))])
    assert np.array_equal(streamed, pixels(catalog, "train")[first])


def test_shards_that_fit_are_decoded_once_and_train_as_streamed_ones_do(images, tmp_path, monkeypatch):
    write_shards(images / "train", tmp_path / "%d.tar", broken=[5])
    rig = Rig(tmp_path / "*.tar", tmp_path, {"unfreeze_from_epoch": -1}, data={"augment": "standard"})
    with monkeypatch.context() as full_disk:
        full_disk.setattr(shards, "has_room", lambda size: False)
        streamed = rig.train()
    (worker := rig.begin()).step()
    monkeypatch.setattr(shards, "read_range", None)
    worker.step()
    assert worker.step().metrics == streamed[-1][0].metrics


def test_a_shard_that_is_edited_in_place_is_decoded_again(images, tmp_path):
    with webdataset.TarWriter(str(shard := tmp_path / "0.tar")) as writer:
        for index in range(10):
            writer.write({"__key__": str(index), "ppm": np.full((16, 16, 3), 65, np.uint8), "cls": index % 2})
    assert pixels(catalog_of(shard), "train").max() == 65
    shard.write_bytes(shard.read_bytes().replace(b"255\nAAA", b"255\nzzz"))  # each image's first pixel
    assert pixels(catalog_of(shard), "train").max() == ord("z")


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("cache", [True, False])
def test_bad_samples_are_counted_as_they_come(images, tmp_path, monkeypatch, cache, fits):
    monkeypatch.setattr(shards, "has_room", lambda size: fits)
    write_shards(images / "train", tmp_path / "%d.tar", broken=[5])
    rig = Rig(tmp_path / "*.tar", tmp_path, cache=cache)
    assert not rig.job.catalog.skipped
    assert list(rig.begin().step().unreadable) == [f"{tmp_path}/0.tar#0005"]


@pytest.mark.parametrize(
    "damage", [lambda content: content[:6000], lambda content: content[:512], gzip.compress]
)
def test_a_shard_that_is_cut_short_or_compressed_is_refused(images, tmp_path, damage):
    write_shards(images / "train", tmp_path / "%d.tar")
    (tmp_path / "1.tar").write_bytes(damage((tmp_path / "1.tar").read_bytes()))
    with pytest.raises(InputError, match=r"1\.tar: not a whole, uncompressed tar"):
        catalog_of(tmp_path / "*.tar")


@needs_ffcv
def test_a_file_from_ffcvs_own_writer_works(tmp_path):
    from ffcv.fields import FloatField, IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    samples = [
        (0.5, image, label) for image, label in datasets.ImageFolder(write_folder(tmp_path / "source", 10))
    ]
    fields = {"weight": FloatField(), "photo": RGBImageField("jpg", jpeg_quality=98), "y": IntField()}
    DatasetWriter(str(tmp_path / "own.beton"), fields, num_workers=1).from_indexed_dataset(samples)
    assert_same_samples(
        catalog_of(tmp_path / "own.beton", classes=CLASSES), catalog_of(tmp_path / "source"), 7
    )


@pytest.mark.thorough
@needs_ffcv
def test_30_pruned_trials_and_abandoned_epochs_leak_no_threads(beton, tmp_path):
    import psutil
    import torch

    rig = Rig(beton, tmp_path, cache=False)
    worker = rig.begin()
    worker.step()
    before = (threading.active_count(), psutil.Process().num_threads(), torch.get_num_threads())
    for _ in range(30):
        worker.begin(Assignment(config=rig.config.flat()))
        worker.step()
        next(worker.learner.train_loader.reader.read([np.arange(33)] * 100))
    assert (threading.active_count(), torch.get_num_threads()) == (before[0], before[2])
    assert psutil.Process().num_threads() <= before[1] + 1


@needs_ffcv
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_failing_pipeline_or_a_bad_file_does_not_hang_the_reader(beton, tmp_path, monkeypatch):
    content = (beton / "train.beton").read_bytes()
    for damaged in (content[: len(content) // 2], content[:-20], b"", b"x" * 5000):
        (tmp_path / "bad.beton").write_bytes(damaged)
        with pytest.raises(InputError, match=r"not a whole \.beton file"):
            catalog_of(tmp_path / "bad.beton")
    monkeypatch.setattr("ffcv.loader.epoch_iterator.EpochIterator.run_pipeline", lambda *arguments: 1 / 0)
    with pytest.raises(ThawtuneError, match="pipeline failed"):
        pixels(catalog_of(beton), "val")


@needs_ffcv
def test_a_file_that_goes_bad_does_not_hang_the_writer(tmp_path):
    source = write_folder(tmp_path / "source", 10)
    catalog = catalog_of(source)
    with open(catalog.splits["train"].entry(3).location, "wb"):
        pass
    with pytest.raises(ThawtuneError, match="FFCV's writer stopped"):
        write_pack(catalog, Data(path=source, image_size=16), Folder(tmp_path / "pack"), ffcv=True)


def test_without_ffcv_the_error_gives_the_install_commands(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ffcv", None)
    (tmp_path / "x.beton").touch()
    with pytest.raises(InputError, match=r"(?s)apt-get install .*libturbojpeg0-dev.*thawtune\[ffcv\]"):
        catalog_of(tmp_path / "x.beton")


@pytest.mark.thorough
@needs_ffcv
def test_a_pack_for_random_crops_serves_the_folders_pixels_and_any_other_augment(images, tmp_path):
    pack(images, tmp_path, "ffcv", augment="standard")
    packed, plain = (catalog_of(path, augment="standard") for path in (tmp_path, images))
    assert_same_samples(packed, plain)
    assert next(packed.open("train", 1).read([np.arange(2)])).aspects.tolist() == [1.25, 1.25]
    assert_same_samples(catalog_of(tmp_path), catalog_of(images), tolerance=12)
