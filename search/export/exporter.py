"""Writes a trial as a model to ship, with its card and a sweep file that trains it again."""

import dataclasses
from typing import Any

import safetensors.torch

from thawtune import __version__
from thawtune.search.analysis.results import Results
from thawtune.search.analysis.sweep_images import SweepImages
from thawtune.search.export.chosen_model import ChosenModel, ExportOptions, HeldOut, choose_model
from thawtune.search.export.int8_export import check_has_evidence, int8_file
from thawtune.search.export.rerun_sweep import SWEEP_FILE, rerun_settings
from thawtune.search.export.speed_lines import speed_lines
from thawtune.search.export.unknown_option import unknown_check, wanted_share
from thawtune.search.reports.text.summary_text import cautions
from thawtune.search.store.image_list import stored_groups, stored_seen_images
from thawtune.search.store.outputs import new_folder
from thawtune.search.store.ranking import plain_metrics
from thawtune.search.store.records import Trial
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_placeholder
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.private_paths import with_hidden_paths
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.backend.onnx_runner import import_onnx
from thawtune.trainables.inference.export_folder import UNKNOWN, write_export
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.inference.model_card import ModelCard, OnnxSpec
from thawtune.trainables.inference.onnx_file import ONNX, onnx_digest, onnx_files
from thawtune.trainables.inference.readme import README, readme
from thawtune.trainables.inner_layers.stored_head import KERNEL_HEAD, split_off_kernel_head
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder, Location
from thawtune.trainables.models.classifier import scale_outputs, with_scaling
from thawtune.trainables.problems.calibration import wanted_precision
from thawtune.trainables.problems.problem import Calibrated, Problem
from thawtune.trainables.user_code import matched_factories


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


def _head_lines(results: Results, chosen: ChosenModel, card: ModelCard, options: ExportOptions) -> list[str]:
    if card.kernel_head is not None:
        return [
            f"Its head is {card.kernel_head}. {chosen.remark}".rstrip(),
            "With such a head, timm and transformers do not load it. --plain gives a model that they do.",
        ]
    trial = chosen.trial
    asked_for = results.scored_trial(options.trial)
    if not options.plain or not asked_for.best.kernel_head:
        return []
    lines = [_cost_of_plain(results, trial, asked_for)]
    if results.refit is not None and trial.trial != asked_for.trial:
        lines.append("Only the winner was refitted, so this model has not trained on the validation images.")
    return lines


def _calibrated(problem: Problem, held_out: HeldOut, precision: float, rescales: bool) -> Calibrated:
    if held_out.scores is not None:
        scores = held_out.scores.in_proportion()
        found = problem.calibrate(scores, held_out.images, precision, rescales, held_out.drift)
        if found is not None:
            return found
    lack = (
        "It has no prediction interval"
        if problem.task == "regression"
        else "Its probabilities are not calibrated"
    )
    return Calibrated(problem, [f"{lack}, as {held_out.why_none}."], {}, scaling=problem.scaling)


def _as_exported(
    chosen: ChosenModel, calibrated: Calibrated, layers: LayerMap
) -> tuple[ModelCard, StateDict]:
    """Return the card and the weights. The calibration goes into the weights where they can hold it."""
    _, head = split_off_kernel_head(chosen.weights)
    changes = {
        "precision": "fp32",  # so that it answers the same on any machine, in its own library and as ONNX
        "problem": calibrated.problem,
        "temperature": calibrated.temperature,
        "scaling": calibrated.scaling,
        "kernel_head": head and head.spec,
    }
    card = chosen.card.model_copy(update=changes)
    linears = [layers.classifier, *layers.twins] if head is None else [KERNEL_HEAD]
    weights = scale_outputs(chosen.weights, linears, card.divisor / card.temperature)
    has_biases = all(f"{linear}.bias" in weights for linear in linears)
    if card.scaling is None or card.scaling.needs_float64 or card.needs_code or not has_biases:
        return card, weights
    return card.model_copy(update={"scaling": None}), with_scaling(weights, linears, card.scaling)


def _code_needed(card: ModelCard) -> str:
    return ", and ".join(
        f"the {key} factory `{name}`, which must be passed again as `load_model(folder, {key}=...)`"
        if is_placeholder(name)
        else f"the {key} factory `{name}`, with all that it imports, on Python's path"
        for key, name in card.factories.items()
    )


def _facts(results: Results, chosen: ChosenModel) -> dict[str, Any]:
    record = results.record
    words = {"train": "training", "val": "validation", "test": "test"}
    return {
        "version": __version__,
        "what": chosen.what,
        "remark": chosen.remark,
        "images": {words[split]: count for split, count in record.images.items()},
        "source": None if results.sweep.data.stored else record.sweep["data"]["dataset"],
        "validation": {
            k.removeprefix("val_"): v for k, v in chosen.validation.items() if k.startswith("val_")
        },
        "test": {name.removeprefix("test_"): value for name, value in chosen.test.items()},
        "weights": record.sweep["weights"],
        "takes_batch": record.model_info(chosen.trial.full_config).own_loss,
        "continues_export": record.earlier is not None
        and record.earlier.is_continued_by(chosen.trial.full_config),
        "teacher": record.teacher.name if record.teacher and chosen.card.config.get("distil") else None,
        "code_needed": _code_needed(chosen.card),
    }


def _onnx_form(
    results: Results, chosen: ChosenModel, model: ImageModel, options: ExportOptions
) -> tuple[dict[str, bytes], str]:
    """Return the ONNX files, and a sentence about their check."""
    checked = onnx_files(model)
    if not options.int8:
        answers = "values" if model.card.problem.task == "regression" else "probabilities"
        return checked.files, f"{ONNX} gives PyTorch's {answers} to within {checked.difference:.0e}."
    validated = None
    if chosen.refit is not None:
        twin = choose_model(results, dataclasses.replace(options, refit=False))
        validated = results.model_of(twin.trial, twin.weights)
    images = SweepImages(results.folder, results.record)
    content, sentence = int8_file(model, checked.files, validated, images)
    return {ONNX: content}, sentence


def _use_lines(card: ModelCard, has_onnx: bool) -> list[str]:
    lines = []
    if card.needs_code:
        spared = "model.onnx needs none." if has_onnx else "With --onnx it would need none."
        lines.append(f"In PyTorch it needs your code, and so --trust-code: {_code_needed(card)}. {spared}")
    if card.library and card.kernel_head is None and card.scaling is not None:
        lines.append(
            f"In {card.library} alone its outputs still need the `scaling` of model.json, which the script "
            "in its README applies."
        )
    if (card.library, card.fit) == ("transformers", "pad") and card.kernel_head is None:
        lines.append("transformers has no processor for `fit: pad`, so none was written.")
    return lines


def _check_options(results: Results, options: ExportOptions) -> None:
    if options.soup + options.swa + (options.trial is not None) > 1:
        raise InputError("Choose one of soup, swa and trial.")
    if options.onnx:
        import_onnx()
    if options.int8:
        check_has_evidence(results.record.images["val"], stored_groups(results.folder.files, "val"))


def export_model(results: Results, to: Location, options: ExportOptions) -> str:
    with new_folder(to) as folder:
        return _export(results, folder, options)


def _export(results: Results, folder: Folder, options: ExportOptions) -> str:
    precision = wanted_precision(options.precision)
    unknown_share = wanted_share(options.unknown)
    _check_options(results, options)
    chosen = choose_model(results, options)
    trial = chosen.trial
    calibrated = _calibrated(results.record.problem, chosen.held_out, precision, options.calibrate)
    card, weights = _as_exported(chosen, calibrated, results.record.model_info(trial.full_config).layers)
    baseline = results.baseline(trial.trial)
    lines = [f"Exported {chosen.what} to {folder.location}: {chosen.score}", *cautions(results, baseline)]
    lines += _head_lines(results, chosen, card, options) + calibrated.sentences
    files = {SWEEP_FILE: yaml_text(with_hidden_paths(rerun_settings(results, trial))).encode()}

    check, on_unknown, why_not = unknown_check(results, chosen, options, unknown_share)
    lines.append(f"{on_unknown} {why_not}".rstrip())
    if check is not None:
        card = card.model_copy(update={"unknown": check.spec})
        files[UNKNOWN] = safetensors.torch.save(check.tensors)

    model = None
    if options.onnx or not card.needs_code:
        model = ImageModel(card, weights, matched_factories(results.sweep, results.factories))
        if check is not None:
            model.set_unknown_check(check)
    timed_onnx = None
    if model is not None and options.onnx:
        onnx, sentence = _onnx_form(results, chosen, model, options)
        files |= onnx
        lines.append(sentence)
        if len(onnx) == 1:  # above 2 GB the weights lie beside it, and `predict` stays with PyTorch
            timed_onnx = onnx[ONNX]
            card = card.model_copy(
                update={"onnx": OnnxSpec(digest=onnx_digest(timed_onnx), int8=options.int8)}
            )
    speed = speed_lines(results, chosen, model, timed_onnx, card.runtime)

    facts = _facts(results, chosen) | {"onnx": options.onnx, "calibration": calibrated.sentences}
    files[README] = readme(card, facts | {"baseline": baseline, "unknown": on_unknown, "speed": speed})
    for name, content in files.items():
        folder.write(name, content)
    seen = stored_seen_images(results.folder.files, results.record, trial, chosen.refit)
    if seen is not None:
        seen.write(folder)
    origin = {"metric": results.metric, **chosen.origin, "calibration": calibrated.figures or None}
    write_export(folder, card, weights, origin)
    return "\n".join(lines + speed + _use_lines(card, options.onnx))
