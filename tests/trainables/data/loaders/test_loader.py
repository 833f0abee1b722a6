import numpy as np
import pytest
import torch
from catalogs import catalog_of, pixels
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from thawtune.spaces.augmentation import Augmentation
from thawtune.trainables.data.loaders import augmentation
from thawtune.trainables.data.loaders.loader import ImageFeed, Loader, balanced_ids, batch_edges


def epoch(images, augment, number, batch_size=8, rank=0, ranks=1):
    reader = catalog_of(images, augment=augment).open("train", 1)
    loader = Loader(
        reader,
        ImageFeed(reader, 16, Augmentation.named(augment), (0,) * 3, (1 / 255,) * 3, "cpu"),
        batch_size,
        rank,
        ranks,
    )
    loader.shuffle(0, number)
    return {
        int(sample): image for inputs, _ in loader for sample, image in zip(loader.ids, inputs, strict=True)
    }


@pytest.mark.parametrize("augment", ["flip", "standard"])
def test_augmentation_follows_from_seed_epoch_and_id_alone(images, augment):
    first = epoch(images, augment, 0)
    shared = epoch(images, augment, 0, 5, 0, 2) | epoch(images, augment, 0, 5, 1, 2)
    assert sorted(first) == sorted(shared) == list(range(33))
    assert all(torch.equal(first[sample], shared[sample]) for sample in first)
    second = epoch(images, augment, 1)
    assert list(second) != list(first) and any(
        not torch.equal(first[sample], second[sample]) for sample in first
    )


def test_flip_mirrors_about_half(images):
    plain = torch.from_numpy(pixels(catalog_of(images), "train")).permute(0, 3, 1, 2).float()
    drawn = epoch(images, "flip", 0)
    mirrored = sum(torch.allclose(image, plain[sample].flip(2)) for sample, image in drawn.items())
    assert 8 < mirrored < 25
    assert sum(torch.allclose(image, plain[sample]) for sample, image in drawn.items()) == 33 - mirrored


@pytest.mark.parametrize("crop_with", [augmentation.crop, augmentation.crop_with_grid])
def test_a_crop_is_the_box_resized(images, crop_with):
    picture = torch.from_numpy(pixels(catalog_of(images), "val")[:1]).to(torch.uint8)
    crop = crop_with(picture, np.array([[0.25, 0.5, 0.5, 0.5]]), np.array([True]), 16)
    expected = functional.interpolate(
        picture[:, 8:, 4:12].permute(0, 3, 1, 2).float(), 16, mode="bilinear"
    ).flip(3)
    assert (crop.permute(0, 3, 1, 2) - expected)[:, :, 1:-1, 1:-1].abs().max() <= 2


@given(st.floats(0.1, 10), st.integers(0, 99))
def test_crops_lie_within_the_picture_and_keep_a_natural_shape(aspect, seed):
    left, top, width, height = augmentation.crop_boxes(augmentation.draws(seed, 0, 50), np.full(50, aspect)).T
    assert min(left.min(), top.min()) >= 0 and max((left + width).max(), (top + height).max()) <= 1 + 1e-6
    assert np.all(np.abs(np.log(width * aspect / height)) <= np.log(4 / 3) + 1e-5)


def test_balanced_sampling_shows_each_class_equally():
    labels = np.array([0] * 20 + [1] * 4 + [3] * 6)
    ids = balanced_ids(labels, np.random.default_rng(0))
    assert np.bincount(labels[ids]).tolist() == [10, 10, 0, 10]
    assert len(set(ids)) == 20


@given(st.integers(4, 300), st.integers(4, 64), st.integers(1, 4))
def test_no_rank_is_left_without_a_sample(samples, batch_size, ranks):
    sizes = np.diff([0, *batch_edges(samples, batch_size, ranks), samples])
    assert sizes.min() >= max(2, ranks) and sizes.max() < batch_size + 2 * ranks
