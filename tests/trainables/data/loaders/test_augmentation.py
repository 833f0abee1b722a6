import numpy as np
import pytest
import torch

from thawtune.spaces.augmentation import Augmentation
from thawtune.trainables.data.loaders.augmentation import augmented, crop_boxes, draws, jitter_colours, warp

SIDE = 50


def dots(count, row=25, column=40):
    images = torch.zeros(count, SIDE, SIDE, 3, dtype=torch.uint8)
    images[:, row - 1 : row + 1, column - 1 : column + 1] = 255
    return images


def centres(images):
    """Return the row and the column of each image's centre of brightness."""
    mass = images[..., 0].float()
    places = torch.arange(SIDE) + 0.5
    return torch.stack([mass.sum(2) @ places, mass.sum(1) @ places], 1) / mass.sum((1, 2))[:, None]


def changed(images, augmentation):
    count = len(images)
    return augmented(images, augmentation, draws(0, 0, count), np.ones(count), SIDE)


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        pytest.param((0, 0, 0, 0, 0), (25, 40), id="nothing"),
        pytest.param(
            (1, 0, 0, 0, 0), (25 - 15 * np.sin(np.pi / 18), 25 + 15 * np.cos(np.pi / 18)), id="a turn"
        ),
        pytest.param((0, 1, 0, 0, 0), (25, 25 + 15 / np.exp(0.12)), id="a zoom"),
        pytest.param((0, 0, 0, 1, -1), (29, 36), id="a shift"),
    ],
)
def test_a_warp_moves_a_dot_by_its_stated_limits(amounts, expected):
    assert centres(warp(dots(1), np.array([amounts])))[0].tolist() == pytest.approx(expected, abs=0.1)


def test_twice_the_strength_moves_twice_as_far():
    moves = [
        (centres(changed(dots(200, column=25), Augmentation("warp", strength=strength))) - 25).abs().mean()
        for strength in (1, 2)
    ]
    assert moves[1] / moves[0] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("flips", "places"), [("none", 1), ("horizontal", 2), ("all", 8)])
def test_flips_give_so_many_of_a_squares_symmetries(flips, places):
    found = centres(changed(dots(200, row=10, column=30), Augmentation(flips=flips)))
    assert len(found.unique(dim=0)) == places


@pytest.mark.parametrize(("strength", "smallest"), [(0.5, 0.35**0.5), (1, 0.35), (2, 0.35**2)])
def test_the_strength_of_crops_sets_their_smallest_area(strength, smallest):
    boxes = crop_boxes(draws(0, 0, 5000), np.ones(5000), strength)
    assert (boxes[:, 2] * boxes[:, 3]).min() == pytest.approx(smallest, abs=0.005)


def test_colour_jitter_changes_contrast_about_the_mean_and_then_brightness():
    image = torch.tensor([80, 120], dtype=torch.uint8).view(1, 1, 2, 1).expand(1, 1, 2, 3)
    factor = np.exp(0.4)
    assert jitter_colours(image, np.array([[1, 0]]))[0, 0, :, 0].tolist() == pytest.approx(
        [100 - 20 * factor, 100 + 20 * factor], abs=1e-3
    )
    assert jitter_colours(image, np.array([[0, 1]]))[0, 0, :, 0].tolist() == pytest.approx(
        [80 * factor, 120 * factor], abs=1e-3
    )
