"""Finds the labels that a model which has not seen them contradicts, for every kind of problem."""

from typing import NamedTuple

import numpy as np

from thawtune.trainables.audit.suspects import LIKELY_ODDS, MAX_LEARNT, find_suspects, label_losses, narrowed
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.scaling import RIDGE_SLOPE, platt_scaling

_FOLDS = 10
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # for features of about length 1
# A tag is doubted from these odds against it. Among many tags, most images have a tag at even odds.
_DOUBTFUL_ODDS = 4
# Standard deviations of the errors. The errors have heavy tails where a target is a count.
_DOUBTFUL_MISS = 3.0
_LIKELY_MISS = 5.0
_FEWEST = 2 * _FOLDS  # images


class Doubt(NamedTuple):
    image: int
    suggested: str  # the label that the image looks like
    probability: float | None  # of that. A number has none.
    label_probability: float | None
    is_likely: bool
    target: np.ndarray  # what is suggested, as the problem encodes it
    output: int  # the class that is suggested, or the tag or target that is most in doubt


def _held_out_predictions(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predict each image's targets by a ridge regression that has not seen it."""
    features = narrowed(features)
    step = -(-len(features) // MAX_LEARNT)
    sample = features[::step].astype(np.float32)
    scale = (sample.std(0) + 1e-6) * np.float32(features.shape[1] ** 0.5)
    standard = (features - sample.mean(0)) / scale
    known = ~np.isnan(targets)
    means = np.nansum(targets, 0) / np.maximum(known.sum(0), 1)
    centred = np.nan_to_num(targets - means) / np.maximum(known.mean(0), 1e-6)
    folds = np.random.default_rng(0).permutation(len(features)) % _FOLDS

    solved = []  # for each fold, the weights at each penalty
    losses = np.zeros(len(_PENALTIES))
    learnt = np.arange(0, len(features), step)
    for fold in range(_FOLDS):
        rest = learnt[folds[learnt] != fold]
        held = learnt[folds[learnt] == fold]
        values, vectors = np.linalg.eigh(standard[rest].T @ standard[rest])
        moments = vectors.T @ (standard[rest].T @ centred[rest])
        solved.append([vectors @ (moments / (values + penalty)[:, None]) for penalty in _PENALTIES])
        losses += [np.square(standard[held] @ weights - centred[held]).sum() for weights in solved[-1]]
    predictions = np.empty(targets.shape)
    for fold, by_penalty in enumerate(solved):
        predictions[folds == fold] = standard[folds == fold] @ by_penalty[losses.argmin()] + means
    return predictions


def _tag_log_odds(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the log odds against the label of each tag of each image. An unknown tag has -inf."""
    predictions = _held_out_predictions(features, targets)
    logits = platt_scaling(predictions, targets, RIDGE_SLOPE).of(predictions)
    return np.select([targets == 1, targets == 0], [-logits, logits], -np.inf)


def _misses(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return each image's error for each target, in standard deviations of a target's errors."""
    errors = np.ma.masked_invalid(np.abs(predictions - targets))
    # From a quantile that a few wrong labels do not move. For normal errors it is 1.645 deviations.
    deviations = [np.quantile(own.compressed(), 0.9) / 1.645 if own.count() else 1.0 for own in errors.T]
    return np.asarray((errors / np.maximum(deviations, 1e-6)).filled(0))


def _tag_doubts(problem: Problem, features: np.ndarray, targets: np.ndarray) -> list[Doubt]:
    from scipy.special import expit

    against = _tag_log_odds(features, targets)
    is_doubted = against > np.log(_DOUBTFUL_ODDS)
    worst = against.max(1)
    images = np.flatnonzero(is_doubted.any(1))
    doubts = []
    for image in images[np.argsort(-worst[images], kind="stable")].tolist():
        target = np.where(is_doubted[image], 1 - targets[image], targets[image])
        suggested = problem.label_text(target)
        tag = int(against[image].argmax())
        probability = float(expit(worst[image]))
        is_likely = bool(worst[image] > np.log(LIKELY_ODDS))
        doubts.append(Doubt(image, suggested, probability, 1 - probability, is_likely, target, tag))
    return doubts


def _number_doubts(problem: Problem, features: np.ndarray, targets: np.ndarray) -> list[Doubt]:
    predictions = _held_out_predictions(features, targets)
    by_target = _misses(predictions, targets)
    misses = by_target.max(1)
    images = np.flatnonzero(misses > _DOUBTFUL_MISS)
    return [
        Doubt(
            image,
            problem.label_text(predictions[image].round(2)),
            None,
            None,
            bool(misses[image] > _LIKELY_MISS),
            predictions[image],
            int(by_target[image].argmax()),
        )
        for image in images[np.argsort(-misses[images], kind="stable")].tolist()
    ]


def doubted_labels(problem: Problem, features: np.ndarray, targets: np.ndarray) -> list[Doubt]:
    """Return the images whose label is in doubt, the most suspect first."""
    if problem.task == "multiclass":
        return [
            Doubt(
                one.image,
                problem.classes[one.suggested],
                one.probability,
                one.label_probability,
                one.is_likely,
                np.array(one.suggested),
                one.suggested,
            )
            for one in find_suspects(features, targets)
        ]
    if len(targets) < _FEWEST:
        return []
    find = _tag_doubts if problem.task == "multilabel" else _number_doubts
    return find(problem, features, targets)


def label_misfits(problem: Problem, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return how unlikely each image's label is, on a scale of its own."""
    if problem.task == "multiclass":
        return label_losses(features, targets)
    if len(targets) < _FEWEST:
        return np.zeros(len(targets))
    if problem.task == "multilabel":
        return np.asarray(np.logaddexp(0, _tag_log_odds(features, targets)).sum(1))
    return np.asarray(_misses(_held_out_predictions(features, targets), targets).max(1))
