"""What is promised from some groups of images holds for new groups."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thawtune.trainables.problems import independence
from thawtune.trainables.problems.calibration import find_threshold
from thawtune.trainables.problems.regression import conformal_half_width
from thawtune.trainables.problems.tag_calibration import sure_tags_threshold


def clips(count, frames=50):
    return np.repeat(np.arange(count), frames)


def test_groups_of_one_size_count_once_and_a_large_one_counts_for_less_than_its_images():
    assert independence.independent_count(400, clips(8)) == 8
    assert independence.independent_count(4, np.array([0, 0, 0, 1])) == 16 / 10
    assert independence.independent_count(3, None, np.array([1, 1, 4])) == 36 / 18


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30))
def test_the_running_count_is_that_of_each_beginning(groups):
    groups = np.array(groups)
    expected = [independence.independent_count(n, groups[:n]) for n in range(1, len(groups) + 1)]
    assert independence.running_independent_counts(groups) == pytest.approx(expected)


@pytest.mark.parametrize(("count", "is_found"), [(8, False), (58, False), (59, True)])
def test_a_threshold_for_95_percent_takes_59_groups_however_many_frames_they_have(count, is_found):
    groups = clips(count)
    found = find_threshold(np.full(len(groups), 0.99), np.ones(len(groups), bool), 0.95, groups)
    assert (found.probability is not None) == is_found


def test_the_tags_of_one_image_count_once():
    labels = np.ones((20, 30))
    assert sure_tags_threshold(0.99 * labels, labels, 0.95, None).probability is None


@pytest.mark.parametrize("count", [8, 40])
def test_the_interval_of_an_accuracy_holds_where_whole_clips_are_right_or_wrong(count):
    rng = np.random.default_rng(0)
    groups = clips(count)
    intervals = [independence.share_interval((rng.random(count) < 0.85)[groups], groups) for _ in range(200)]
    assert np.mean([low <= 0.85 <= high for low, high in intervals]) >= 0.93


def test_a_prediction_interval_holds_for_new_groups_or_is_not_given():
    rng = np.random.default_rng(0)
    assert conformal_half_width(rng.normal(size=8)[clips(8)], 0.95, clips(8)) is None
    widths = [conformal_half_width(rng.normal(size=25)[clips(25)], 0.95, clips(25)) for _ in range(400)]
    assert np.mean(np.abs(rng.normal(size=(200, 400))) <= widths) >= 0.95


def test_a_part_in_proportion_keeps_the_common_images_and_a_due_share_of_the_rare():
    weights = np.repeat([4.0, 0.2], [100, 200])
    places = independence.proportional_places(weights)
    assert ((places < 100).sum(), (places >= 100).sum()) == (100, 10)
