"""Chooses the weights that `export` writes, and the scores that they are calibrated on."""

from dataclasses import dataclass, replace
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.export import weight_average
from thawtune.search.export.weight_average import Average
from thawtune.search.store.image_list import stored_groups, stored_joint_groups
from thawtune.search.store.ranking import best_plain, plain_metrics
from thawtune.search.store.records import Refit, Trial
from thawtune.search.store.stored_scores import checkpoint_scores, read_scores, with_groups
from thawtune.spaces.config import ProbeConfig
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inner_layers.stored_head import split_off_kernel_head
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.methods.probe.solver.kernels import without_images
from thawtune.trainables.models.classifier import fold_head
from thawtune.trainables.problems.number_scores import NumberScores
from thawtune.trainables.problems.scores import Scores

# A tuned refit is its trial's plan on more images, and so has much the same temperature.
# The trial's temperature is used only if the refit has at most this many times its images.
_MAX_MORE_IMAGES = 1.6
# The logarithms of the two temperatures may differ by this much.
_REFIT_DRIFT = 0.15
_IN_TURN = "images, each held out in turn"
_BEFORE_THE_REFIT = "validation images before the refit"
_ENOUGH_FOR_INTERVALS = 100  # unrelated images. With fewer, their errors would often be larger by chance.


@dataclass(frozen=True)
class ExportOptions:
    trial: int | None
    soup: bool
    swa: bool
    refit: bool
    onnx: bool
    calibrate: bool
    precision: float | str
    plain: bool
    int8: bool
    unknown: float | str | None
    trust_code: bool


@dataclass(frozen=True)
class HeldOut:
    """Scores to calibrate on, of images that the model which gave them had not trained on."""

    scores: Scores | None
    images: str = "validation images"
    drift: float = 0.0
    why_none: str = "the run folder has no logits of images that it has not trained on"


def _of_validation(results: Results, scores: Scores | None) -> Scores | None:
    return with_groups(scores, stored_groups(results.folder.files, "val"))


def _in_turn(results: Results, scores: Scores | None, train_limit: int | None) -> HeldOut:
    groups = stored_joint_groups(results.folder.files, results.record, train_limit)
    return HeldOut(with_groups(scores, groups), _IN_TURN)


def _for_intervals(in_turn: HeldOut, val: Scores | None, images: str) -> HeldOut:
    """Return a kernel head's validation scores in place of its held-out ones, if they have the larger errors.

    Images held out in turn have chosen the head, and may have relatives that only the user's split knows of.
    """
    if (
        not isinstance(val, NumberScores)
        or in_turn.scores is None
        or val.independent_count < _ENOUGH_FOR_INTERVALS
    ):
        return in_turn
    return HeldOut(val, images) if val.metric("loss") > in_turn.scores.metric("loss") else in_turn


def _held_out_for_refit(results: Results, trial: Trial, refit: Refit, is_stripped: bool) -> HeldOut:
    files = results.folder.files
    config = trial.full_config
    # A teacher or an earlier model has seen the labels of the images that a probe holds out in turn.
    if isinstance(config, ProbeConfig) and not config.is_distilled and results.record.earlier is None:
        folds = checkpoint_scores(files, refit.checkpoint, "plain" if is_stripped else "folds")
        val = checkpoint_scores(files, trial.best.checkpoint, "plain" if is_stripped else "val")
        in_turn = _in_turn(results, folds, refit.train_limit)
        return _for_intervals(in_turn, _of_validation(results, val), _BEFORE_THE_REFIT)
    trained_on = results.record.images["train"]
    if config.train_limit is not None:
        trained_on = config.train_limit if results.sweep.data.sample else min(trained_on, config.train_limit)
    if refit.images > _MAX_MORE_IMAGES * trained_on:
        return HeldOut(None, why_none="it has trained on far more images than the trial that was validated")
    scores = checkpoint_scores(
        files,
        trial.history[(refit.inherited or refit.epochs) - 1].checkpoint,
        "plain" if is_stripped else "val",
    )
    return HeldOut(_of_validation(results, scores), _BEFORE_THE_REFIT, _REFIT_DRIFT)


@dataclass(frozen=True)
class ChosenModel:
    """The model to export, with what the run folder knows of it."""

    trial: Trial
    card: ModelCard
    weights: StateDict  # with any stacked head folded in
    what: str
    score: str  # in words
    origin: dict[str, Any]
    held_out: HeldOut
    validation: dict[str, float]
    test: dict[str, float]
    refit: Refit | None = None
    remark: str = ""  # on its head, for the model card too


def _the_refit(results: Results, trial: Trial, refit: Refit, is_stripped: bool) -> ChosenModel:
    """`is_stripped` says that the model is to do without its kernel head."""
    card = results.card(trial, refit)
    weights = fold_head(results.weights(trial, refit), card.classifier)
    return ChosenModel(
        trial,
        card,
        split_off_kernel_head(weights)[0] if is_stripped else weights,
        what=f"the refit of trial {trial.trial}",
        score="it has trained on the validation images, and so has no validation score.",
        origin={"value": None, "refit": {"trial": trial.trial, "images": refit.images}},
        held_out=_held_out_for_refit(results, trial, refit, is_stripped),
        validation={},
        test={} if is_stripped else refit.test,
        refit=refit,
    )


def _of_average(results: Results, trial: Trial, average: Average, scores: Scores | None) -> ChosenModel:
    ingredients = [{"trial": number, "epoch": epoch} for number, epoch in average.ingredients]
    return ChosenModel(
        trial,
        results.card(trial),
        average.weights,
        what=" + ".join(f"trial {number} at epoch {epoch}" for number, epoch in average.ingredients),
        score=f"{results.metric} {average.value:.4f}. {average.remark}".rstrip(),
        origin={"value": average.value, "ingredients": ingredients},
        held_out=HeldOut(_of_validation(results, scores)),
        validation=trial.best.rescored or trial.best.metrics,
        test=trial.test,
    )


def _the_trial(results: Results, trial: Trial, is_stripped: bool) -> ChosenModel:
    files = results.folder.files
    single = weight_average.single(results, trial)
    if is_stripped:
        metrics = plain_metrics(trial)
        single = replace(
            single, weights=split_off_kernel_head(single.weights)[0], value=metrics[results.metric]
        )
        chosen = _of_average(results, trial, single, checkpoint_scores(files, trial.best.checkpoint, "plain"))
        return replace(chosen, validation=metrics, test={})
    chosen = _of_average(results, trial, single, read_scores(files, trial, "val"))
    folds = checkpoint_scores(files, trial.best.checkpoint, "folds")
    if folds is None:
        return chosen
    val = chosen.held_out
    in_turn = _in_turn(results, folds, trial.full_config.train_limit)
    return replace(chosen, held_out=_for_intervals(in_turn, val.scores, val.images))


def _the_average(results: Results, trial: Trial, is_soup: bool) -> ChosenModel:
    averager = weight_average.Averager(results)
    average = averager.soup() if is_soup else averager.swa()
    if len(average.ingredients) == 1:
        return _of_average(results, trial, average, read_scores(results.folder.files, trial, "val"))
    scores = averager.scores(average)
    validation = {f"val_{name}": value for name, value in scores.metrics().items()}
    chosen = _of_average(results, trial, average, scores)
    return replace(chosen, validation=validation | {results.metric: average.value}, test={})


def _asked_for(results: Results, options: ExportOptions) -> ChosenModel:
    trial = results.scored_trial(options.trial)
    if options.plain and options.trial is None and not (options.soup or options.swa):
        trial = best_plain(results.trials) or trial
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


def choose_model(results: Results, options: ExportOptions) -> ChosenModel:
    chosen = _asked_for(results, options)
    network, head = split_off_kernel_head(chosen.weights)
    if head is None or head.spec.kernel != "rbf":
        return chosen
    remark = (
        "It was solved again from an RBF head of thawtune 0.6, which held each training image's features. "
        "The scores are those of that head, so evaluate this one before you rely on them."
    )
    return replace(chosen, weights=network | without_images(head).as_weights(), remark=remark)
