import numpy as np
import pytest
import torch
from scipy.special import softmax
from torchmetrics.functional.classification import binary_calibration_error

from thawtune.spaces.errors import InputError
from thawtune.trainables.problems import calibration
from thawtune.trainables.problems.class_scores import ClassScores


def drawn(images, classes, temperature):
    """Labels that follow the softmax of the logits, and those logits made too sure by `temperature`."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (images, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return ClassScores.of(np.arange(images), labels, logits * temperature), logits * temperature


@pytest.mark.parametrize(("classes", "temperature"), [(2, 3.0), (17, 0.4), (1000, 2.5)])
def test_the_temperature_undoes_a_known_one(classes, temperature):
    scores, logits = drawn(4000 + 100_000 // classes, classes, temperature)
    found = calibration.calibrate(scores, classes, 0.9)
    assert found.temperature == pytest.approx(temperature, rel=0.05)
    assert found.error_after < 0.03 < found.error_before / 2
    assert scores.ranked.shape[1] <= 128 + 16
    exact = softmax(logits / found.temperature, 1).max(1)
    assert scores.confidence(classes, found.temperature) == pytest.approx(exact, abs=5e-3)


def test_a_model_without_mistakes_is_not_made_certain():
    scores = ClassScores.of(np.arange(99), np.zeros(99, int), np.tile([2.0, 0.0], (99, 1)))
    temperature = calibration.fitted_temperature(scores, 2)
    assert scores.confidence(2, temperature) == pytest.approx(0.99, abs=1e-4)


def test_a_model_that_is_calibrated_is_seldom_given_a_temperature_by_chance():
    scores, _ = drawn(10_000, 5, 1.0)
    temperatures = [
        calibration.safe_temperature(scores.take(part), 5) for part in np.split(np.arange(10_000), 100)
    ]
    assert temperatures.count(1.0) >= 93


@pytest.mark.parametrize("temperature", [0.5, 0.8, 1.25, 2.0])
@pytest.mark.parametrize("drift", [-0.15, 0.15])
def test_a_temperature_that_allows_for_drift_does_no_harm_to_the_model_that_drifted(temperature, drift):
    found = calibration.safe_temperature(drawn(20_000, 5, temperature)[0].take(np.arange(1000)), 5, 0.15)
    other, _ = drawn(20_000, 5, temperature * np.exp(drift))
    before, after = (calibration.calibration_error(other.confidence(5, t), other.right) for t in (1.0, found))
    assert after <= before + 0.005


def test_a_threshold_is_called_an_estimate():
    sentence = calibration.find_threshold(np.full(99, 0.9), np.ones(99, bool), 0.95).sentence
    assert "an estimated 95%" in sentence and "at least" not in sentence


def test_the_calibration_error_is_that_of_torchmetrics():
    scores, _ = drawn(500, 5, 2.0)
    confidence = scores.confidence(5).clip(max=1 - 1e-6)
    theirs = binary_calibration_error(torch.tensor(confidence), torch.tensor(scores.right).long(), 15)
    assert calibration.calibration_error(confidence, scores.right) == pytest.approx(float(theirs))


def test_a_threshold_needs_enough_right_answers():
    # 0.95 ** 58 is above 5%, and 0.95 ** 59 below.
    confidence, right = np.linspace(0.99, 0.5, 100), np.arange(100) < 59
    found = calibration.find_threshold(confidence, right, 0.95)
    assert (found.probability, found.coverage) == (pytest.approx(confidence[58], abs=1e-4), 0.59)
    assert calibration.find_threshold(confidence[1:], right[1:], 0.95).probability is None


def test_a_threshold_does_not_part_equal_probabilities():
    assert calibration.find_threshold(np.full(200, 0.9), np.arange(200) < 150, 0.9).probability is None


def test_a_threshold_holds_on_new_images():
    scores, _ = drawn(40_000, 5, 1.0)
    confidence, held = scores.confidence(5), []
    for part in np.split(np.arange(20_000), 50):
        found = calibration.find_threshold(confidence[part], scores.right[part], 0.9).probability or 1
        held.append(found == 1 or scores.right[20_000:][confidence[20_000:] >= found].mean() >= 0.9)
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("given", [0.9, "0.9", "90%", " 90 %", "9e-1"])
def test_a_precision_is_read_as_it_is_typed(given):
    assert calibration.wanted_precision(given) == 0.9


@pytest.mark.parametrize("given", [90, 1, 0, "0,9", "nan", "fp32", None])
def test_any_other_precision_is_refused(given):
    with pytest.raises(InputError, match="between 0 and 1"):
        calibration.wanted_precision(given)
