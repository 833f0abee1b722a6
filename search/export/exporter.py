"""Writes a trial as a model to ship, with its card and a sweep file that trains it again."""

import math
import os
from dataclasses import dataclass
from typing import Any

from thawtune import __version__
from thawtune.search.analysis.results import Results
from thawtune.search.analysis.verdict import checkpoint_scores, read_scores
from thawtune.search.export import weight_average
from thawtune.search.export.rerun_sweep import SWEEP_FILE, rerun_settings
from thawtune.search.store.image_list import stored_seen_images
from thawtune.search.store.records import Refit, Trial
from thawtune.search.store.run_folder import new_folder
from thawtune.search.views.summary_text import cautions
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_placeholder
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.inference import onnx_file
from thawtune.trainables.inference.export_folder import write_export
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.readme import README, readme
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Location
from thawtune.trainables.models.classifier import fold_head, scale_outputs
from thawtune.trainables.problems.calibration import Calibration, wanted_precision
from thawtune.trainables.problems.scores import Scores
from thawtune.trainables.user_code import matched_factories

# A tuned refit is its trial's plan on more images, and so has much the same temperature.
_MAX_MORE_IMAGES = 1.6  # times the trial's, up to which that is relied on
_REFIT_DRIFT = 0.15  # by which the logarithms of the two may differ


@dataclass(frozen=True)
class ExportOptions:
    trial: int | None
    soup: bool
    swa: bool
    refit: bool
    onnx: bool
    calibrate: bool
    precision: float | str


@dataclass(frozen=True)
class _HeldOut:
    """Scores to calibrate on, of images that the model which gave them had not trained on."""

    scores: Scores | None
    images: str = "validation images"
    drift: float = 0.0
    why_none: str = "the run folder has no logits of images that it has not trained on"


def _held_out_for_refit(results: Results, trial: Trial, refit: Refit) -> _HeldOut:
    files = results.folder.files
    config = trial.full_config
    if config.probe:
        return _HeldOut(checkpoint_scores(files, refit.checkpoint, "folds"), "images, each held out in turn")
    trained_on = min(results.record.images["train"], config.train_limit or math.inf)
    if refit.images > _MAX_MORE_IMAGES * trained_on:
        return _HeldOut(None, why_none="it has trained on far more images than the trial that was validated")
    scores = checkpoint_scores(files, trial.history[refit.epochs - 1].checkpoint, "val")
    return _HeldOut(scores, "validation images before the refit", _REFIT_DRIFT)


@dataclass(frozen=True)
class _Chosen:
    card: ModelCard
    weights: StateDict  # with any stacked head folded in
    what: str
    score: str  # in words
    origin: dict[str, Any]
    held_out: _HeldOut
    validation: dict[str, float]
    test: dict[str, float]
    refit: Refit | None = None


def _choose(results: Results, trial: Trial, options: ExportOptions) -> _Chosen:
    scores = read_scores(results.folder.files, trial, "val")
    is_average = options.soup or options.swa
    if options.refit and options.trial is None and not is_average and (refit := results.refit) is not None:
        card = results.card(trial, refit)
        what = f"the refit of trial {trial.trial}"
        weights = fold_head(results.weights(trial, refit), card.classifier)
        origin: dict[str, Any] = {"value": None, "refit": {"trial": trial.trial, "images": refit.images}}
        score = "it has trained on the validation images, and so has no validation score."
        return _Chosen(
            card,
            weights,
            what,
            score,
            origin,
            _held_out_for_refit(results, trial, refit),
            {},
            refit.test,
            refit,
        )
    validation = trial.best.rescored or trial.best.metrics
    test = trial.test
    if is_average:
        averager = weight_average.Averager(results)
        average = averager.soup() if options.soup else averager.swa()
        if len(average.ingredients) > 1:
            scores = averager.scores(average)
            test = {}
            validation = {f"val_{k}": v for k, v in scores.metrics().items()} | {
                results.metric: average.value
            }
    else:
        average = weight_average.single(results, trial)
    ingredients = [{"trial": number, "epoch": epoch} for number, epoch in average.ingredients]
    origin = {"value": average.value, "ingredients": ingredients}
    what = " + ".join(f"trial {number} at epoch {epoch}" for number, epoch in average.ingredients)
    score = f"{results.metric} {average.value:.4f}. {average.remark}".rstrip()
    return _Chosen(
        results.card(trial), average.weights, what, score, origin, _HeldOut(scores), validation, test
    )


def _calibration_sentences(found: Calibration | None, held_out: _HeldOut) -> list[str]:
    if found is None:
        return [f"Its probabilities are not calibrated, as {held_out.why_none}."]
    return [found.sentence(held_out.images), found.threshold.sentence]


def _code_needed(card: ModelCard) -> str:
    return ", and ".join(
        f"the {key} factory `{name}`, which must be passed again as `load_model(folder, {key}=...)`"
        if is_placeholder(name)
        else f"the {key} factory `{name}`, with all that it imports, on Python's path"
        for key, name in card.factories.items()
    )


def _facts(results: Results, trial: Trial, chosen: _Chosen) -> dict[str, Any]:
    record = results.record
    words = {"train": "training", "val": "validation", "test": "test"}
    data = record.sweep["data"]
    return {
        "version": __version__,
        "what": chosen.what,
        "images": {words[split]: count for split, count in record.images.items()},
        "source": None if results.sweep.data.stored else data["dataset"] or os.path.basename(data["path"]),
        "validation": {
            k.removeprefix("val_"): v for k, v in chosen.validation.items() if k.startswith("val_")
        },
        "test": {name.removeprefix("test_"): value for name, value in chosen.test.items()},
        "weights": record.sweep["weights"],
        "takes_batch": record.model_info(trial.full_config).own_loss,
        "code_needed": _code_needed(chosen.card),
    }


def export_model(results: Results, to: Location, options: ExportOptions) -> str:
    folder = new_folder(to)
    precision = wanted_precision(options.precision)
    if options.soup + options.swa + (options.trial is not None) > 1:
        raise InputError("Choose one of soup, swa and trial.")
    if options.onnx:
        onnx_file.import_onnx()
    trial = results.scored_trial(options.trial)
    chosen = _choose(results, trial, options)
    found = None
    held_out = chosen.held_out
    if held_out.scores is not None:
        found = results.record.problem.calibrate(
            held_out.scores, precision, options.calibrate, held_out.drift
        )
    # In fp32, so that it gives the same probabilities on any machine, in its own library and as ONNX.
    card = chosen.card.model_copy(
        update={"precision": "fp32", "temperature": found.temperature if found else 1.0}
    )
    layers = results.record.model_info(trial.full_config).layers
    weights = scale_outputs(
        chosen.weights, (layers.classifier, *layers.twins), card.divisor / card.temperature
    )
    calibration = _calibration_sentences(found, held_out)
    baseline = results.baseline(trial.trial)
    warnings = cautions(results, baseline)
    lines = [f"Exported {chosen.what} to {folder.location}: {chosen.score}", *warnings, *calibration]
    facts = _facts(results, trial, chosen) | {"onnx": options.onnx, "calibration": calibration}
    facts["baseline"] = baseline
    files = {SWEEP_FILE: yaml_text(rerun_settings(results, trial)).encode(), README: readme(card, facts)}
    if options.onnx:
        model = ImageModel(card, weights, matched_factories(results.sweep, results.factories))
        files |= (checked := onnx_file.onnx_files(model)).files
        lines.append(f"{onnx_file.ONNX} gives PyTorch's probabilities to within {checked.difference:.0e}.")
    if card.needs_code:
        spared = "model.onnx needs none." if options.onnx else "With --onnx it would need none."
        lines.append(f"In PyTorch it needs your code, and so --trust-code: {facts['code_needed']}. {spared}")
    if (card.library, card.fit) == ("transformers", "pad"):
        lines.append("transformers has no processor for `fit: pad`, so none was written.")
    for name, content in files.items():
        folder.write(name, content)
    if (seen := stored_seen_images(results.folder.files, trial, chosen.refit)) is not None:
        seen.write(folder)
    origin = {"metric": results.metric, **chosen.origin, "calibration": found and found.model_dump()}
    write_export(folder, card, weights, origin)
    return "\n".join(lines)
