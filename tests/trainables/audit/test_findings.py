import numpy as np
import pytest

from thawtune.trainables.audit import duplicates
from thawtune.trainables.audit.suspects import find_suspects


def clusters(counts, width=20):
    rng, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    return (rng.normal(size=(len(counts), width))[labels] * 2 + rng.normal(size=(len(labels), width))).astype(
        "f"
    ), labels


@pytest.mark.parametrize("width", [20, 25_088])
def test_planted_labels_come_first_with_their_true_class(width):
    features, truth = clusters([200, 60, 15], width)
    labels, wrong = truth.copy(), [3, 100, 210, 270]
    labels[wrong] = (labels[wrong] + 1) % 3
    found = find_suspects(features, labels)
    assert {(s.image, s.suggested, s.is_likely) for s in found} == {(i, truth[i], True) for i in wrong}
    assert [s.label_probability / s.probability for s in found] == sorted(
        s.label_probability / s.probability for s in found
    )


def test_features_that_tell_nothing_make_no_label_very_suspect():
    features = np.random.default_rng(0).normal(size=(300, 50)).astype("f")
    assert not any(suspect.is_likely for suspect in find_suspects(features, np.arange(300) % 3))


@pytest.mark.parametrize("counts", [[1], [5], [1, 1], [2, 2], [30, 1, 30], [30, 0, 30]])
def test_small_classes_are_not_suspected_for_being_small(counts):
    assert find_suspects(*clusters(counts)) == []


def test_constant_features_are_no_error():
    assert not any(s.is_likely for s in find_suspects(np.zeros((40, 8), "f"), np.arange(40) % 2))


def pictures(count):
    rng = np.random.default_rng(0)
    return rng.integers(0, 200, (count, 32, 32, 3), np.uint8), rng.normal(size=(count, 64)).astype("f")


def pairs(pixels, features, rank=None):
    rank = np.zeros(len(pixels)) if rank is None else rank
    return {
        copy[:2]
        for copy in duplicates.find_duplicates(features, duplicates.outlines(pixels), lambda groups: rank)
    }


@pytest.mark.parametrize("leaf", [4096, 64])
def test_copies_are_found_by_outline_mirror_image_or_features(monkeypatch, leaf):
    monkeypatch.setattr(duplicates, "_LEAF", leaf)
    pixels, features = pictures(600)
    pixels[500], pixels[501] = (
        pixels[1] + np.random.default_rng(1).integers(0, 30, pixels[1].shape),
        pixels[2, :, ::-1],
    )
    features[502] = features[3] + 0.1 * features[502]
    assert pairs(pixels, features) == {(500, 1), (501, 2), (502, 3)}


def test_a_large_group_gives_one_pair_a_copy_and_keeps_the_lowest_rank():
    pixels, features = pictures(200)
    pixels[:40], features[:40] = pixels[0], features[0] + 0.1 * features[:40]
    assert pairs(pixels, features, np.arange(200) != 7) == {(i, 7) for i in range(40) if i != 7}


def test_pictures_of_one_scene_are_no_copies_of_each_other():
    pixels, features = pictures(100)
    assert pairs(pixels[0] + pixels // 20, features[0] + 0.05 * features) == set()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_different_pictures_have_no_copies(count):
    assert pairs(*pictures(count)) == set()
