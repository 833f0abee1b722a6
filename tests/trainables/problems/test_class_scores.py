import numpy as np
import pytest
from scipy.special import softmax

from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.registry import read_scores_file


def stored(logits, folder):
    ids = np.arange(len(logits))
    ClassScores.of(ids, np.zeros(len(logits), int), logits).write(Folder(folder), "scores")
    return read_scores_file(Folder(folder), "scores")


@pytest.mark.parametrize("classes", [2, 17, 128])
def test_stored_scores_give_the_probability_of_each_class(tmp_path, classes):
    logits = 3 * np.random.default_rng(0).normal(size=(20, classes))
    assert stored(logits, tmp_path).probabilities(classes) == pytest.approx(softmax(logits, 1), abs=1e-6)


def test_beyond_128_classes_the_unlikely_ones_share_their_probability(tmp_path):
    logits = 3 * np.random.default_rng(0).normal(size=(20, 1000))
    exact = softmax(logits, 1)
    found = stored(logits, tmp_path).probabilities(1000)
    is_kept = exact >= np.sort(exact, 1)[:, -128, None]
    assert found[is_kept] == pytest.approx(exact[is_kept], abs=1e-6)
    assert found.sum(1) == pytest.approx(1)
    assert np.ptp(found[0][~is_kept[0]]) == 0


def test_the_scores_of_two_trials_can_be_averaged(tmp_path):
    first = stored(np.log([[0.5, 0.4, 0.1]]), tmp_path)
    second = stored(np.log([[0.1, 0.4, 0.5]]), tmp_path)
    mean = (first.probabilities(3) + second.probabilities(3)) / 2
    assert mean[0] == pytest.approx([0.3, 0.4, 0.3])
