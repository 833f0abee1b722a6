"""Quantises an export's ONNX file, and refuses it unless held-out images show that it loses little."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from thawtune.search.analysis.sweep_images import SweepImages
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.backend.onnx_runner import OnnxRunner
from thawtune.trainables.backend.quantisation import quantised
from thawtune.trainables.data.loaders.split import group_numbers
from thawtune.trainables.inference.onnx_file import ONNX, failing_plainly, onnx_files, with_scaled_threshold
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.problems.independence import RULE_OF_THREE, independent_count
from thawtune.trainables.problems.scores import Scores, join_scores

_CALIBRATION_IMAGES = 128
_MAX_CHECKED = 2000
# The validation images must rule out a loss of this size, with 95% confidence.
_MAX_LOSS = 0.03
# A one-sided 95% margin is this many times the two-sided margin.
_ONE_SIDED = 0.84
# A loss below this share of the score's own margin is ignored. Two versions of one model differ so evenly
# that any loss would be significant.
_NEGLIGIBLE = 0.25
# Distances are compared at this quantile. It is near the threshold, but has enough images beyond it.
_FAR_QUANTILE = 0.9


class _Scored(NamedTuple):
    scores: Scores
    distances: torch.Tensor | None


class _Trial(NamedTuple):
    """One model on the validation images, before and after it was quantised."""

    content: bytes
    fp32: _Scored
    int8: _Scored


def _scored(model: Predictor, runner: OnnxRunner, images: SweepImages) -> _Scored:
    problem = images.catalog.problem
    split = images.catalog.splits["val"]
    groups = group_numbers(split.entry(sample).group for sample in range(len(split)))
    parts = []
    distances = []
    for ids, pixels in images.batches("val", _MAX_CHECKED, model.card.view):
        outputs = runner(model.normalised(pixels))
        logits = outputs["logits"].numpy()
        if problem.scaling is not None:
            logits = problem.scaling.undone(logits).astype(np.float32)
        parts.append(split.score(problem, ids, logits))
        if "distance" in outputs:
            distances.append(outputs["distance"])
    scores = join_scores(parts)
    if groups.max() + 1 < len(groups):
        scores = replace(scores, groups=groups[scores.ids])
    return _Scored(scores, torch.cat(distances) if distances else None)


def _tried(model: Predictor, files: dict[str, bytes], images: SweepImages) -> _Trial:
    if len(files) > 1:
        raise ThawtuneError("--int8: a model of over 2 GB cannot be quantised. Nothing was written.")
    sample = images.batches("train", _CALIBRATION_IMAGES, model.card.view)
    with failing_plainly(model.card.model):
        content = quantised(files[ONNX], (model.normalised(pixels) for _, pixels in sample))
    fp32 = _scored(model, OnnxRunner(files[ONNX]), images)
    return _Trial(content, fp32, _scored(model, OnnxRunner(content, is_int8=True), images))


def check_has_evidence(images: int, groups: np.ndarray | None) -> None:
    """Refuse validation images that could not rule out a large loss even if no answer changed."""
    independent = round(independent_count(images, groups))
    needed = round(RULE_OF_THREE / _MAX_LOSS)
    if independent < needed:
        related = "" if groups is None else f", which count as {independent:,} unrelated ones"
        raise ThawtuneError(
            f"--int8: it takes {needed} unrelated validation images to show that int8 loses little, and the "
            f"sweep has {images:,}{related}. Nothing was written. Export it with --onnx alone."
        )


def _checked(trial: _Trial, which_images: str) -> str:
    """Return the two scores in words. Refuse a loss beyond noise, or one that may be large."""
    before = trial.fp32.scores
    after = trial.int8.scores
    metric = before.default_metric
    loss = before.metric(metric) - after.metric(metric)
    paired_margin = sampling_error(metric, after, before) or 0
    margin = max(paired_margin, _NEGLIGIBLE * (sampling_error(metric, before) or 0))
    scores = (
        f"{metric} {after.metric(metric):.4f} against {before.metric(metric):.4f} in fp32, "
        f"on {len(after.ids):,} {which_images}"
    )
    if not loss <= margin:
        raise ThawtuneError(
            f"--int8: this model loses too much: {scores}. Noise would explain {margin:.4f}. "
            "Nothing was written. Export it with --onnx alone."
        )
    if (most := loss + _ONE_SIDED * paired_margin) > _MAX_LOSS:
        raise ThawtuneError(
            f"--int8: this model may lose up to {most:.4f}, and {_MAX_LOSS} is allowed: {scores}. "
            "Nothing was written. Export it with --onnx alone."
        )
    return scores


def int8_file(
    model: Predictor, files: dict[str, bytes], validated: Predictor | None, images: SweepImages
) -> tuple[bytes, str]:
    """Return model.onnx in int8, and a sentence about its score. `files` are those in fp32.

    A refit has no held-out images. So its trial as it was `validated` is quantised and checked too.
    """
    own = _tried(model, files, images)
    if validated is None:
        scores = _checked(own, "validation images")
    else:
        twin = _tried(validated, onnx_files(validated).files, images)
        scores = _checked(twin, "validation images before the refit")
        _checked(own, "images that it has trained on")
    content = own.content
    if own.fp32.distances is not None and own.int8.distances is not None:
        # Rounding moves every image away from the training images, so the threshold has to follow.
        growth = own.int8.distances.quantile(_FAR_QUANTILE) / own.fp32.distances.quantile(_FAR_QUANTILE)
        content = with_scaled_threshold(content, float(growth.nan_to_num(1.0)))
    return content, f"{ONNX} is in int8, and loses nothing beyond noise: {scores}."
