"""Makes the configs of trunks: from a recipe, or from values that Optuna has drawn."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from thawtune.search.store.records import Trial
from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.tuning.pins import fewest_epochs, with_pins
from thawtune.spaces.augmentation import Flips
from thawtune.spaces.config import Config, Value
from thawtune.spaces.domain import Choice, Domain, Range
from thawtune.spaces.portfolio import Recipe, depth, family_of, portfolio, warmup_epochs
from thawtune.spaces.space import Space
from thawtune.trainables.messages.job import Job
from thawtune.trainables.models.info import ModelInfo

# In the recorded trials, a size of 96 pixels gained on 64 once it had the time for 15,000 images.
# A larger size gains less, so the images that it needs grow with its area.
_IMAGES_FOR_A_PIXEL = 15_000 / 96**2
# Above 96 pixels, a size that only enlarges the images gains much less. It needs this many times the images.
_ENLARGING_FROM = 96
_COST_OF_ENLARGING = 4
FEWEST_EPOCHS = 4  # a trunk starts only if the winner's time would give it this many epochs
_SETUP_EPOCHS = 2  # the set-up and the scoring of so short a trunk take about as long as this many epochs
_PASSES_IN_A_STEP = 2.2  # a step of a usual recipe does the work of this many forward passes
_SHARE_FOR_A_FIXED_LENGTH = 0.8  # of the winner's time, because such a trial cannot end early if it is slow
# Without a distortion, a model has learnt all that it can after this many epochs.
_MAX_EPOCHS_UNDISTORTED = 12


def cooldown_for(length: int) -> int:
    return math.ceil(length / 3)


def can_branch(job: Job) -> bool:
    """Return whether a trial of another length may share a trunk's epochs."""
    sweep = job.sweep
    pins = sweep.full_space
    if not sweep.cache or sweep.depends_on_length or pins.has("train_epochs") or pins.has("cooldown_epochs"):
        return False
    return not pins.has("lr_schedule") or pins.extremes("lr_schedule") == ["constant"]


def longest_length(job: Job, config: Config) -> int:
    """Return the most epochs that are worth giving to a config."""
    sweep = job.sweep
    is_distorted = not sweep.input_spec(config).augmentation.views or sweep.transform is not None
    wanted = sweep.epochs if is_distorted else _MAX_EPOCHS_UNDISTORTED
    return min(sweep.epochs, max(wanted, 2 * fewest_epochs(sweep.full_space)))


def loss_settings(job: Job, metric: str) -> dict[str, Value]:
    """Return the keys of the loss that suit the metric."""
    has_classes = job.catalog.problem.task == "multiclass"
    if not has_classes or any(info.own_loss for info in job.models.values()):
        return {"class_weights": "none", "label_smoothing": 0.0}
    is_balanced = metric in ("val_balanced_accuracy", "val_macro_f1")
    settings: dict[str, Value] = {"class_weights": "balanced" if is_balanced else "none"}
    if metric == "val_loss":  # a recipe's smoothing buys accuracy at the price of the loss
        settings["label_smoothing"] = 0.0
    return settings


def first_sizes(trials: Sequence[Trial]) -> dict[str, int]:
    """Return the image size of each model's first trunk."""
    configs = [trial.full_config for trial in reversed(trials) if trial.is_trunk]
    return {config.model: config.image_size for config in configs if config.image_size is not None}


class Sizing(NamedTuple):
    """What decides the image size of a model's first recipe. The other recipes' sizes follow from that."""

    winner_seconds: float
    refit_seconds: float = 0.0  # for which the winner goes on after the search, at a trial's speed
    least: Mapping[str, int] = {}  # lower bounds, by model
    chosen: Mapping[str, int] = {}  # the sizes with which the search has begun, by model


class TrunkConfigs:
    def __init__(self, costs: CostModel, sizing: Sizing, flips: Flips, shared: Mapping[str, Value]) -> None:
        """`flips` are those that keep an image's label. `shared` has the keys that all trunks have alike."""
        self._costs = costs
        self._job = costs.timings.job
        self._pins = self._job.sweep.full_space
        self._sizing = sizing
        self._flips = flips
        self._shared = shared

    def _forms(self, model: str) -> list[ModelInfo]:
        """Return the model at each size and depth that may be tuned."""
        forms = [info for info in self._job.models.values() if info.name == model]
        if self._pins.has("kept_depth"):
            return [info for info in forms if info.kept_depth in self._pins.extremes("kept_depth")]
        return forms

    def _nearest(self, model: str, size: int, kept_depth: float) -> ModelInfo:
        forms = [info for info in self._forms(model) if info.image_size == size]
        return min(forms, key=lambda info: abs(info.kept_depth - kept_depth))

    def recipes(self, model: str) -> list[Recipe]:
        return portfolio()[family_of(self._forms(model)[0].layers)]

    def _sizes(self, model: str) -> list[int]:
        return sorted({info.image_size for info in self._forms(model)})

    def _is_worth_its_time(self, info: ModelInfo) -> bool:
        timings = self._costs.timings
        sizing = self._sizing
        image_seconds = _PASSES_IN_A_STEP * timings.forward(info.sized_model)
        epochs = max(FEWEST_EPOCHS, *(length or 0 for length in self._pins.extremes("train_epochs")))
        shortest = (epochs + _SETUP_EPOCHS) * timings.count("train", timings.train_limit)
        if shortest * image_seconds > sizing.winner_seconds:
            return False
        images = (sizing.winner_seconds + sizing.refit_seconds) / image_seconds
        needed = _IMAGES_FOR_A_PIXEL * info.image_size**2
        if info.image_size > max(_ENLARGING_FROM, self._job.catalog.usual_side):
            needed *= _COST_OF_ENLARGING
        return images >= needed

    def _first_size(self, model: str) -> int:
        """Return the place of the first recipe's size among the model's sizes."""
        sizes = self._sizes(model)
        if (chosen := self._sizing.chosen.get(model)) in sizes:
            return sizes.index(chosen)
        kept_depth = self.recipes(model)[0].kept_depth
        first = 0
        for place, size in enumerate(sizes):
            is_required = size <= self._sizing.least.get(model, 0)
            if is_required or self._is_worth_its_time(self._nearest(model, size, kept_depth)):
                first = place
        return first

    def _sizes_from_the_first(self, model: str) -> list[int]:
        """A smaller trunk would lead at the rungs, where it has had more epochs, and lose in the end."""
        return self._sizes(model)[self._first_size(model) :]

    def of_recipe(self, model: str, recipe: Recipe) -> Config:
        sizes = self._sizes_from_the_first(model)
        steps = max(0, recipe.size_step - self.recipes(model)[0].size_step)
        size = sizes[min(steps, len(sizes) - 1)]
        info = self._nearest(model, size, recipe.kept_depth)
        return self._completed(info, self._values(info, recipe))

    def _values(self, info: ModelInfo, recipe: Recipe) -> dict[str, Any]:
        job = self._job
        values = recipe.values(info.layers, info.rates, self._flips, job.allocation.workers)
        values |= self._shared
        if not job.catalog.problem.allows_augmentation:
            values |= {"augment": "none", "flips": "none", "colour_jitter": 0.0}
        if job.sweep.weights == "none" and job.earlier is None:  # random layers are not worth keeping
            values |= {"unfreeze_layers_initial": -1, "unfreeze_layers_max": -1, "start_solved": False}
        return values

    def space(self, model: str) -> Space:
        """Return what Optuna searches once the portfolio has been tried."""
        recipes = self.recipes(model)
        forms = self._forms(model)
        sizes = self._sizes(model)
        if not self._pins.has("image_size"):
            sizes = self._sizes_from_the_first(model)[:2]
        info = self._nearest(model, sizes[0], recipes[0].kept_depth)
        rates = [info.rates.times(recipe.rate) for recipe in recipes]
        ranks = self._job.allocation.workers
        domains: dict[str, Domain] = {
            "model": Choice(model),
            "image_size": Choice(*sizes),
            "kept_depth": Choice(*sorted({form.kept_depth for form in forms})),
            "unfreeze_layers_initial": Choice(*range(depth(info.layers, 0.3), len(info.layers.blocks) + 1)),
            "batch_size": Choice(16 * ranks, 32 * ranks),
            "lr": Range(min(rates) / 2, max(rates) * 1.5, log=True),
        }
        if self._job.catalog.problem.allows_augmentation and not self._pins.has("augment"):
            domains["augment"] = Choice("warp", "standard", "strong")
            domains["augment_strength"] = Range(0.4, 2.0, log=True)
            domains["colour_jitter"] = Range(0.0, 1.5)
        if "label_smoothing" not in self._shared:
            domains["label_smoothing"] = Range(0.0, 0.4)
        for key, domain in self._pins.domains.items():
            is_chosen = key == "fit" and key in self._shared  # by a fit's first probes
            if key not in ("model", "image_size") and not is_chosen:
                domains[key] = dict(getattr(domain, "ranges", ())).get(model, domain)
        return Space().with_domains(**domains)

    def of_draw(self, drawn: Mapping[str, Value]) -> Config:
        """Return the best recipe of the drawn model, with the drawn values in place of its own."""
        info = self._job.model_info(Config.from_flat(drawn))
        values = self._values(info, self.recipes(info.name)[0]) | dict(drawn)
        if "unfreeze_layers_max" not in drawn:
            values["unfreeze_layers_max"] = values["unfreeze_layers_initial"]
        return self._completed(info, values)

    def _completed(self, info: ModelInfo, values: dict[str, Any]) -> Config:
        """Add the model, the pins and the length."""
        values = with_pins(self._pins, values | info.sized_model._asdict())
        config = Config.from_flat(values)
        length = config.length(self._job.sweep.epochs)
        if not self._pins.has("train_epochs"):
            length = self._length(config)
        images = self._job.catalog.training_count(config.train_limit)
        timed: dict[str, Value] = {"train_epochs": length, "warmup_epochs": warmup_epochs(images, length)}
        if values["lr_schedule"] == "constant":
            timed["cooldown_epochs"] = cooldown_for(length)
        return config.changed(**{key: value for key, value in timed.items() if not self._pins.has(key)})

    def _length(self, config: Config) -> int:
        """A trunk is long, because a branch can end it at any time. Any other trial has to fit the time."""
        longest = longest_length(self._job, config)
        if can_branch(self._job) or math.isinf(self._sizing.winner_seconds):
            return longest
        plan = self._job.plan(config.changed(train_epochs=1))
        seconds = _SHARE_FOR_A_FIXED_LENGTH * self._sizing.winner_seconds
        affordable = int(seconds / self._costs.of(plan).epoch(plan.stages[0]))
        return min(longest, max(2, affordable, 2 * fewest_epochs(self._pins)))
