"""What a fit tries on one backbone: a probe, recipes known to be good, and changes to the best config."""

import random
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config, TunedConfig
from thawtune.spaces.fit_space import depth
from thawtune.spaces.presets import rate_for_depth, warmup
from thawtune.spaces.sweep import EPOCH_KEYS
from thawtune.trainables.messages.job import Job
from thawtune.trainables.models.earlier_model import EarlierModel
from thawtune.trainables.models.info import ModelInfo


class Form(NamedTuple):
    """One length of a recipe."""

    epochs: int
    augmentation: Literal["none", "light", "strong"]


class Recipe(NamedTuple):
    name: str
    trained_share: float  # of the model's blocks
    batch_size: int  # for each rank
    forms: list[Form]  # from the best to the cheapest


DEEP = Recipe("deep", 0.7, 32, [Form(epochs, "strong") for epochs in (27, 22, 18, 14, 10, 7, 5)])
LAST_BLOCKS = Recipe(
    "last blocks", 0.2, 16, [Form(4, "light"), Form(4, "none"), Form(3, "none"), Form(2, "none")]
)
EARLIER_SCHEDULE = "earlier schedule"
_DEPTHS = (0.2, 0.3, 0.5, 0.7, 1.0)


def _rate(info: ModelInfo, blocks: int) -> float:
    if info.layers.has_batch_norm:
        return info.rates.times(2.5)
    return rate_for_depth(info.rates, blocks / len(info.layers.blocks))


class FitConfigs:
    def __init__(
        self, job: Job, metric: str, train_limit: int | None, flips: bool, resize_mode: str | None = None
    ) -> None:
        """`resize_mode` is what the first probes have chosen, if there was a choice."""
        self._fit = {} if resize_mode is None else {"fit": resize_mode}
        self._job = job
        self._pins = job.sweep.full_space
        self._limit = train_limit
        # The value of `augment` that suits this data, for each strength of augmentation.
        self._augment = {"none": "none", "light": "flip", "strong": "strong"}
        if not flips:
            self._augment |= {"light": "none", "strong": "strong_no_flip"}
        problem = job.catalog.problem
        if not problem.allows_augmentation:
            self._augment = dict.fromkeys(self._augment, "none")
        has_classes = problem.task == "multiclass"
        is_balanced = has_classes and metric in ("val_balanced_accuracy", "val_macro_f1")
        self._weights = "balanced" if is_balanced else "none"
        # Smoothing buys accuracy at the price of the loss.
        self._smoothing = 0.1 if has_classes and metric != "val_loss" else 0.0

    def _pinned(self, model: SizedModel, values: dict[str, Any]) -> Config | None:
        """Apply the user's pins to the values.

        Return None if a pinned epoch then lies past the trial's end.
        """
        info = self._job.models[model]
        pins = self._pins
        epochs = self._job.sweep.epochs
        values = values | {"model": info.name, "image_size": info.image_size}
        values = {"train_limit": self._limit, "class_weights": self._weights} | self._fit | values
        for key, domain in pins.domains.items():
            own = dict(getattr(domain, "ranges", ())).get(info.name, domain)
            if key not in ("model", "image_size", "probe") and not (key in values and own.holds(values[key])):
                values[key] = own.typical
        if values.get("probe"):
            return Config.from_flat(values)
        if not pins.has("warmup_epochs"):
            values["warmup_epochs"] = warmup(values["train_epochs"])
        if pins.has("unfreeze_layers_initial") and not pins.has("unfreeze_layers_max"):
            # Our own maximum must not undo the pin.
            ends = (values["unfreeze_layers_initial"], values["unfreeze_layers_max"])
            values["unfreeze_layers_max"] = -1 if -1 in ends else max(ends)
        config = Config.from_flat(values)
        latest = max(getattr(config, key) or 0 for key in EPOCH_KEYS)
        return config if latest < config.length(epochs) <= epochs else None

    def probe(self, model: SizedModel, resize_mode: str | None = None) -> Config:
        search = self._job.sweep.search
        # A quadratic head would add to the latency that was timed.
        kind = "inner" if search.max_latency else "kernel"
        pinned = self._pins.extremes("probe")[0]
        values: dict[str, Any] = {"probe": pinned if isinstance(pinned, str) else kind}
        if search.max_params:
            values["max_head_params"] = self._job.models[model].room_for_head(search.max_params)
        config = self._pinned(model, values | ({} if resize_mode is None else {"fit": resize_mode}))
        assert config is not None
        return config

    def earlier_schedules(self, earlier: EarlierModel) -> Iterator[Config]:
        """Yield the schedule that tuned an earlier model, and then shorter forms of it."""
        if earlier.schedule is None:
            return
        epochs = min(int(earlier.schedule["train_epochs"] or 1), self._job.sweep.epochs)
        for length in dict.fromkeys(max(1, epochs // divisor) for divisor in (1, 2, 4)):
            # Its classifier is solved first, since it has no rows yet for new classes.
            values = earlier.schedule | {"train_epochs": length, "start_solved": True}
            if (config := self._pinned(earlier.sized_model, values)) is not None:
                yield config

    def recipes(self, model: SizedModel, recipe: Recipe) -> Iterator[Config]:
        """Yield the forms of a recipe, from the best to the cheapest."""
        info = self._job.models[model]
        workers = self._job.allocation.workers
        values: dict[str, Any] = {"label_smoothing": self._smoothing}
        # A model without BatchNorm needs low rates, at which a random classifier would learn too slowly.
        values["start_solved"] = not info.layers.has_batch_norm
        values["batch_size"] = recipe.batch_size * workers
        # Pinned epochs may call for a longer trial.
        fewest = 1 + int(max(epoch or 0 for key in EPOCH_KEYS for epoch in self._pins.extremes(key)))
        for epochs, augmentation in recipe.forms:
            values["unfreeze_layers_initial"] = depth(info.layers, recipe.trained_share)
            values["unfreeze_layers_max"] = values["unfreeze_layers_initial"]
            values["lr"] = _rate(info, values["unfreeze_layers_max"])
            values["augment"] = self._augment[augmentation]
            values["train_epochs"] = epochs if fewest == 1 else max(epochs, fewest + 1)
            if (config := self._pinned(model, values)) is not None:
                yield config

    def changed(self, best: Config, rng: random.Random, is_first: bool) -> Config | None:
        """Return `best` with up to three choices drawn again. Strong augmentation first gets more epochs."""
        assert isinstance(best, TunedConfig)
        values: dict[str, Any] = best.flat()
        epochs = best.length(self._job.sweep.epochs)
        info = self._job.model_info(best)
        depths = sorted({depth(info.layers, share) for share in _DEPTHS})
        longer = is_first and str(best.augment).startswith("strong")
        length = epochs
        if longer or rng.random() < 0.5:
            length = round(epochs * rng.choice((2, 1.5) if longer else (0.5, 0.75, 1.5, 2)))
            length = min(max(2, length), self._job.sweep.epochs)
            values["train_epochs"] = length
            for key in ("head_epoch", "batch_multiplier_epoch"):
                values[key] = values[key] and max(1, int(values[key]) * length // epochs)
        most = rng.choice(depths)
        deepened = {"unfreeze_layers_max": most, "lr": _rate(info, most)}
        changes: list[dict[str, Any]] = [
            {"lr": float(f"{best.lr * rng.choice((0.5, 0.7, 1.4, 2)):.2g}")},
            {"unfreeze_layers_initial": most, **deepened},
            {
                "unfreeze_layers_initial": rng.choice([count for count in (1, *depths) if count <= most]),
                "unfreeze_layer_step": rng.choice((1, 2, -1)),
                **deepened,
            },
            {"head_epoch": rng.choice((None, length // 3 or None, 2 * length // 3))},
            {"batch_multiplier": rng.choice((1, 2)), "batch_multiplier_epoch": length // 2},
            {"batch_size": rng.choice((16, 32)) * self._job.allocation.workers},
            {"augment": rng.choice((self._augment["light"], self._augment["strong"]))},
            {"layer_lr_decay": rng.choice((0.8, 1.0))},
            *({key: domain.draw(rng)} for key, domain in self._pins.tuned.items()),
        ]
        if not longer:
            for change in rng.sample(changes, rng.randint(1, 2)):
                values |= change
        return self._pinned(info.sized_model, values | {"train_limit": self._limit} | self._fit)
