import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from thawtune import InputError
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.data.splits.partition import hold_out
from thawtune.trainables.problems.named_values import values_label
from thawtune.trainables.problems.regression import Regression, conformal_half_width

NAMES = ["mass", "tilt"]


def labels_of(rows):
    return [values_label(dict(zip(NAMES, row, strict=True))) for row in rows]


def drawn(count, seed=0):
    rng = np.random.default_rng(seed)
    true = np.stack([rng.integers(0, 9000, count), rng.normal(-3, 0.01, count).round(5)], axis=1)
    return true, true + rng.standard_t(4, true.shape) * [500, 0.004]


def scored(problem, true, predicted):
    targets, outputs = (problem.encode(labels_of(values.tolist())) for values in (true, predicted))
    return problem.score(np.arange(len(true)), targets, outputs)


def test_the_metrics_are_scikit_learns_in_the_users_units():
    true, predicted = drawn(300)
    scores = scored(Regression.of(NAMES, labels_of(true.tolist())), true, predicted)
    assert np.array_equal(scores.true, true)
    assert scores.metric("r2") == pytest.approx(metrics.r2_score(true, predicted), rel=1e-5)
    assert scores.metric("mae") == pytest.approx(metrics.mean_absolute_error(true, predicted), rel=1e-5)
    assert scores.metric("rmse") == pytest.approx(metrics.root_mean_squared_error(true, predicted), rel=1e-5)
    assert scores.metric("loss") == pytest.approx(1 - scores.metric("r2"), rel=1e-4)


def test_an_unknown_value_gives_no_gradient():
    labels = labels_of([[1, None], [3, 5], [None, 7]])
    problem = Regression.of(NAMES, labels)
    targets = problem.encode(labels)
    outputs = torch.zeros(3, 2, requires_grad=True)
    loss = problem.loss_function(targets, "none", 0.0, "cpu")(outputs, torch.from_numpy(targets))
    loss.backward()
    assert float(loss) == pytest.approx(1) and np.array_equal(outputs.grad != 0, ~np.isnan(targets))


def test_intervals_hold_their_share_of_new_images():
    problem = Regression.of(NAMES, labels_of(drawn(300)[0].tolist()))
    intervals = problem.calibrate(
        scored(problem, *drawn(2000, 1)), "images", 0.9, True, 0.0
    ).problem.intervals
    true, predicted = drawn(20_000, 2)
    assert (np.abs(predicted - true) <= intervals.half_widths).mean(0) == pytest.approx([0.9] * 2, abs=0.015)


def test_too_few_images_give_no_interval():
    assert conformal_half_width(np.arange(18.0), 0.95) is None
    assert conformal_half_width(-np.arange(19.0), 0.95) == 18


@given(st.permutations(drawn(40)[0].tolist()))
def test_the_problem_does_not_depend_on_the_order_of_the_images(rows):
    assert Regression.of(NAMES, labels_of(rows)) == Regression.of(NAMES, labels_of(sorted(rows)))


def test_a_split_has_its_share_of_each_tenth_of_the_values():
    labels = labels_of([[n**3, n % 2] for n in range(200)])
    entries = [Entry(str(n), label) for n, label in enumerate(labels)]
    _, val = hold_out(entries, Regression.of(NAMES, labels), 0.2, 0)
    assert np.bincount([int(entry.location) // 20 for entry in val]).tolist() == [4] * 10


def test_a_constant_target_is_refused_and_a_stand_in_for_unknown_gets_a_warning():
    with pytest.raises(InputError, match="'tilt' needs two different values"):
        Regression.of(NAMES, labels_of([[1, 2], [3, 2]]))
    labels = labels_of([[-999 if n < 3 else n % 17, n] for n in range(50)])
    problem = Regression.of(NAMES, labels)
    (warning,) = problem.warnings(problem.encode(labels[:40]), problem.encode(labels[40:]), "val_r2")
    assert warning.startswith("'mass' is -999 for 3 of the images")
