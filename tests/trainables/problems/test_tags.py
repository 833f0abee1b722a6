import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.data.splits.partition import hold_out
from thawtune.trainables.problems.multilabel import Multilabel
from thawtune.trainables.problems.named_values import values_label
from thawtune.trainables.problems.problem import Labels
from thawtune.trainables.problems.scaling import platt_scaling
from thawtune.trainables.problems.tag_scores import TagScores

PROBLEM = Multilabel(classes=["a", "b", "c"], rarest_first=[2, 1, 0])


def drawn(count, seed=0):
    """Labels, and the logits that they were drawn by. The tags are common, less so, and rare."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.standard_normal((count, 3)) - [0, 2, 5]
    return (rng.random(logits.shape) < expit(logits)).astype(np.float32), logits


def scores_of(labels, logits):
    return TagScores.of(np.arange(len(labels)), labels, logits)


def test_the_metrics_are_scikit_learns_even_with_ties():
    labels, logits = drawn(400)
    scores = scores_of(labels, logits.round())
    assert scores.metric("map") == pytest.approx(metrics.average_precision_score(labels, logits.round()))
    f1 = metrics.f1_score(labels, logits.round() >= 0, average="macro")
    assert scores.metric("macro_f1") == pytest.approx(f1)
    assert scores.metric("loss") == pytest.approx(
        metrics.log_loss(labels.ravel(), expit(logits.round()).ravel())
    )


def test_an_unknown_tag_moves_no_metric_and_gives_no_gradient():
    labels, logits = drawn(400)
    labels[::3, 1] = np.nan
    changed = np.where(np.isnan(labels), 9.0, logits)
    assert scores_of(labels, logits).metrics() == scores_of(labels, changed).metrics()
    outputs = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
    loss = PROBLEM.loss_function(labels, "none", 0.0, "cpu")(outputs, torch.from_numpy(labels))
    loss.backward()
    known = ~np.isnan(labels)
    assert float(loss) == pytest.approx(metrics.log_loss(labels[known], expit(logits[known])), rel=1e-4)
    assert np.array_equal(outputs.grad != 0, known)


def test_balanced_weights_make_a_tags_presence_and_absence_pull_alike():
    labels, _ = drawn(400)
    outputs = torch.zeros(400, 3, requires_grad=True)
    PROBLEM.loss_function(labels, "balanced", 0.0, "cpu")(outputs, torch.from_numpy(labels)).backward()
    assert outputs.grad.sum(0).abs().max() < 1e-6


def test_platt_scaling_finds_the_curve_and_never_turns_a_ranking_around():
    labels, logits = drawn(20_000)
    scaling = platt_scaling(logits / 4 + 1, labels, 1.0)
    assert scaling.factors == pytest.approx([4] * 3, rel=0.08)
    assert scaling.offsets == pytest.approx([-4] * 3, rel=0.08)
    backwards = platt_scaling(-logits, labels, 1.0)
    assert min(backwards.factors) > 0
    assert expit(backwards.of(-logits)).mean(0) == pytest.approx(labels.mean(0), rel=0.02)


@given(st.integers(1, 30), st.integers(0, 99), st.sampled_from([1e-3, 1, 1e3]))
def test_platt_scaling_stays_finite_on_few_or_separable_images(count, seed, size):
    labels, _ = drawn(count, seed)
    labels[:, 1] = np.nan
    assert np.isfinite(platt_scaling(size * np.nan_to_num(2 * labels - 1), labels, 1.0)).all()


def test_calibration_and_thresholds_hold_on_new_images_and_leave_a_calibrated_model_alone():
    labels, logits = drawn(3000)
    assert PROBLEM.calibrate(scores_of(labels, logits), "images", 0.95, True, 0.0).scaling is None
    found = PROBLEM.calibrate(scores_of(labels, 3 * logits - 2), "images", 0.95, True, 0.0)
    new_labels, new_logits = drawn(20_000, seed=1)
    probabilities = expit(found.scaling.of(3 * new_logits - 2))
    assert np.abs(probabilities - expit(new_logits)).mean() < 0.01
    with_own = metrics.f1_score(new_labels, probabilities >= found.problem.thresholds, average=None)
    with_a_half = metrics.f1_score(new_labels, probabilities >= 0.5, average=None)
    assert with_own[2] > with_a_half[2] + 0.05 and (with_own > with_a_half - 0.005).all()
    is_sure = probabilities >= found.figures["threshold"]["probability"]
    assert new_labels[is_sure].mean() > 0.95


def test_a_tag_without_a_column_is_not_scored_and_one_that_no_list_has_is_absent():
    texts = [values_label({"A": 1, "other": 1}), values_label({})]
    outputs = np.array([[5.0, 5, -5], [-5, -5, -5]])
    listed, notes = PROBLEM.evaluate(Labels(texts), outputs, 1.0, 0.95)
    assert (listed["per_tag"]["b"]["precision"], listed["exact_match"]) == (0, 0.5)
    assert "no such tag: 'other'" in notes[0]
    in_columns, notes = PROBLEM.evaluate(Labels(texts, ["A", "other"]), outputs, 1.0, 0.95)
    assert (in_columns["per_tag"]["b"]["precision"], in_columns["exact_match"]) == (None, 1)
    assert "no column for them: 'b', 'c'" in notes[1]


@given(st.integers(0, 10_000))
def test_a_split_keeps_rare_tags_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    counts = [120, 80, 20, 10, 5, 4, 3, 3, 2, 1]
    members = [set(rng.choice(200, count, replace=False)) for count in counts]
    tags = list("abcdefghij")
    labels = [
        values_label({t: 1 for t, own in zip(tags, members, strict=True) if n in own}) for n in range(200)
    ]
    problem = Multilabel.of(tags, labels)
    sides = hold_out([Entry(str(n), label) for n, label in enumerate(labels)], problem, 0.2, seed)
    train, val = (problem.counts(problem.encode([entry.label for entry in side])) for side in sides)
    assert train.all() and val[:-1].all() and 36 <= len(sides[1]) <= 50
