"""Writes a trial as a model to ship, with its card and a sweep file that trains it again."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any

from thawtune import __version__
from thawtune.search.analysis.results import Results
from thawtune.search.export import weight_average
from thawtune.search.export.rerun_sweep import SWEEP_FILE, rerun_settings
from thawtune.search.export.weight_average import Average
from thawtune.search.store.image_list import stored_seen_images
from thawtune.search.store.records import Refit, Trial, best_plain, plain_metrics
from thawtune.search.store.run_folder import new_folder
from thawtune.search.store.stored_scores import checkpoint_scores, read_scores
from thawtune.search.views.summary_text import cautions
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_placeholder
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.heads.stored_head import KERNEL_HEAD, split_off_head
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
_IN_TURN = "images, each held out in turn"


@dataclass(frozen=True)
class ExportOptions:
    trial: int | None
    soup: bool
    swa: bool
    refit: bool
    onnx: bool
    calibrate: bool
    precision: float | str
    plain: bool = False


@dataclass(frozen=True)
class _HeldOut:
    """Scores to calibrate on, of images that the model which gave them had not trained on."""

    scores: Scores | None
    images: str = "validation images"
    drift: float = 0.0
    why_none: str = "the run folder has no logits of images that it has not trained on"


def _held_out_for_refit(results: Results, trial: Trial, refit: Refit, is_stripped: bool) -> _HeldOut:
    files = results.folder.files
    config = trial.full_config
    if config.probe:
        return _HeldOut(
            checkpoint_scores(files, refit.checkpoint, "plain" if is_stripped else "folds"), _IN_TURN
        )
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


def _the_refit(results: Results, trial: Trial, refit: Refit, is_stripped: bool) -> _Chosen:
    """`is_stripped` says that the model is to do without its kernel head."""
    card = results.card(trial, refit)
    weights = fold_head(results.weights(trial, refit), card.classifier)
    return _Chosen(
        card,
        split_off_head(weights)[0] if is_stripped else weights,
        what=f"the refit of trial {trial.trial}",
        score="it has trained on the validation images, and so has no validation score.",
        origin={"value": None, "refit": {"trial": trial.trial, "images": refit.images}},
        held_out=_held_out_for_refit(results, trial, refit, is_stripped),
        validation={},
        test={} if is_stripped else refit.test,
        refit=refit,
    )


def _of_average(results: Results, trial: Trial, average: Average, scores: Scores | None) -> _Chosen:
    ingredients = [{"trial": number, "epoch": epoch} for number, epoch in average.ingredients]
    return _Chosen(
        results.card(trial),
        average.weights,
        what=" + ".join(f"trial {number} at epoch {epoch}" for number, epoch in average.ingredients),
        score=f"{results.metric} {average.value:.4f}. {average.remark}".rstrip(),
        origin={"value": average.value, "ingredients": ingredients},
        held_out=_HeldOut(scores),
        validation=trial.best.rescored or trial.best.metrics,
        test=trial.test,
    )


def _the_trial(results: Results, trial: Trial, is_stripped: bool) -> _Chosen:
    files = results.folder.files
    single = weight_average.single(results, trial)
    if is_stripped:
        metrics = plain_metrics(trial)
        single = replace(single, weights=split_off_head(single.weights)[0], value=metrics[results.metric])
        chosen = _of_average(results, trial, single, checkpoint_scores(files, trial.best.checkpoint, "plain"))
        return replace(chosen, validation=metrics, test={})
    chosen = _of_average(results, trial, single, read_scores(files, trial, "val"))
    folds = checkpoint_scores(files, trial.best.checkpoint, "folds")
    return chosen if folds is None else replace(chosen, held_out=_HeldOut(folds, _IN_TURN))


def _the_average(results: Results, trial: Trial, is_soup: bool) -> _Chosen:
    averager = weight_average.Averager(results)
    average = averager.soup() if is_soup else averager.swa()
    if len(average.ingredients) == 1:
        return _of_average(results, trial, average, read_scores(results.folder.files, trial, "val"))
    scores = averager.scores(average)
    validation = {f"val_{name}": value for name, value in scores.metrics().items()}
    chosen = _of_average(results, trial, average, scores)
    return replace(chosen, validation=validation | {results.metric: average.value}, test={})


def _choose(results: Results, trial: Trial, options: ExportOptions) -> _Chosen:
    is_stripped = options.plain and bool(trial.best.kernel_head)
    refit = results.refit
    if options.soup or options.swa:
        if not trial.best.kernel_head:
            return _the_average(results, trial, options.soup)
        chosen = _the_trial(results, trial, is_stripped)
        return replace(chosen, score=f"{chosen.score} The winner is a probe, so there is nothing to average.")
    if options.refit and options.trial is None and refit is not None and refit.is_of(trial):
        return _the_refit(results, trial, refit, is_stripped)
    return _the_trial(results, trial, is_stripped)


def _cost_of_plain(results: Results, trial: Trial, rival: Trial) -> str:
    """Say how the plain model of `trial` scores beside `rival`, which has a kernel head."""
    plain = plain_metrics(trial)[results.metric]
    with_head = rival.best.metrics[results.metric]
    cost = results.record.goal.merit(with_head - plain)
    outcome = f"costs {cost:.4f}" if cost > 0 else "costs nothing"
    return (
        f"Being plain {outcome} on the validation images: {results.metric} {plain:.4f}, against "
        f"{with_head:.4f} with the kernel head of {rival.name}."
    )


def _head_lines(results: Results, trial: Trial, card: ModelCard, options: ExportOptions) -> list[str]:
    if card.kernel_head is not None:
        return [
            f"Its head is {card.kernel_head}.",
            "With such a head, timm and transformers do not load it. --plain gives a model that they do.",
        ]
    asked_for = results.scored_trial(options.trial)
    if not options.plain or not asked_for.best.kernel_head:
        return []
    lines = [_cost_of_plain(results, trial, asked_for)]
    if results.refit is not None and trial.trial != asked_for.trial:
        lines.append("Only the winner was refitted, so this model has not trained on the validation images.")
    return lines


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
    if options.plain and options.trial is None and not (options.soup or options.swa):
        trial = best_plain(results.trials) or trial
    chosen = _choose(results, trial, options)
    found = None
    held_out = chosen.held_out
    if held_out.scores is not None:
        found = results.record.problem.calibrate(
            held_out.scores, precision, options.calibrate, held_out.drift
        )
    _, head = split_off_head(chosen.weights)
    temperature = found.temperature if found else 1.0
    # In fp32, so that it gives the same probabilities on any machine, in its own library and as ONNX.
    card = chosen.card.model_copy(
        update={"precision": "fp32", "temperature": temperature, "kernel_head": head and head.spec}
    )
    layers = results.record.model_info(trial.full_config).layers
    weights = scale_outputs(
        chosen.weights, (layers.classifier, *layers.twins, KERNEL_HEAD), card.divisor / card.temperature
    )
    calibration = _calibration_sentences(found, held_out)
    baseline = results.baseline(trial.trial)
    warnings = cautions(results, baseline)
    lines = [f"Exported {chosen.what} to {folder.location}: {chosen.score}", *warnings]
    lines += _head_lines(results, trial, card, options) + calibration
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
    if (card.library, card.fit) == ("transformers", "pad") and card.kernel_head is None:
        lines.append("transformers has no processor for `fit: pad`, so none was written.")
    for name, content in files.items():
        folder.write(name, content)
    if (seen := stored_seen_images(results.folder.files, trial, chosen.refit)) is not None:
        seen.write(folder)
    origin = {"metric": results.metric, **chosen.origin, "calibration": found and found.model_dump()}
    write_export(folder, card, weights, origin)
    return "\n".join(lines)
