"""Compiles a config into one stage per epoch."""

import functools
import hashlib
import json
import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from thawtune.spaces.config import OPTIONAL_KEYS, Config, HeadInit, HeadMode, ProbeConfig, TunedConfig, Value
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.unfreeze_schedule import trainable_layers

SOLVER = "lbfgs"  # a probe's optimizer
_STEP_MILESTONES = (0.5, 0.75)  # the fractions of the run at which the step schedule divides the rate by 10


def digest(*parts: Any) -> str:
    """Return a short hash of any values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


class LrCurve(NamedTuple):
    peak: float
    schedule: str
    warmup: float
    epochs: int  # 0 where the rate does not depend on the trial's length
    cooldown: int = 0  # the last epochs of a constant rate, in which it falls to 0

    def at(self, epoch: float) -> float:
        """Return the learning rate at a fractional epoch.

        A change of batch size does not affect the curve.
        """
        if self.schedule == "constant":
            rising = epoch / self.warmup if epoch < self.warmup else 1.0
            falling = (self.epochs - epoch) / self.cooldown if self.cooldown else 1.0
            return self.peak * min(rising, falling)
        if epoch < self.warmup:
            return self.peak * epoch / self.warmup
        done = (epoch - self.warmup) / (self.epochs - self.warmup)
        if self.schedule == "cosine":
            return self.peak * (1 + math.cos(math.pi * done)) / 2
        drops = sum(done >= milestone for milestone in _STEP_MILESTONES)
        return self.peak * 0.1**drops


class NewHead(NamedTuple):
    mode: HeadMode
    init: HeadInit
    epoch: int


class TrainSettings(NamedTuple):
    """The settings of an epoch in which something trains."""

    layers: tuple[tuple[str, float], ...]  # each trainable layer with its share of the learning rate
    update_frozen_bn: bool
    batch_size: int
    microbatch: int
    lr: LrCurve
    optimizer: str
    momentum: float | None
    weight_decay: float
    label_smoothing: float
    class_weights: str
    sampling: str


@dataclass(frozen=True)
class Stage:
    """Everything that the training loop is told about one epoch. Its key is a hash of all its fields."""

    epoch: int
    head: NewHead | None
    training: TrainSettings | None  # None where nothing is trainable: the epoch only evaluates

    @functools.cached_property
    def key(self) -> str:
        return digest(*(getattr(self, part.name) for part in fields(self)))


@dataclass(frozen=True, eq=False)
class Plan:
    """The stages that a config compiles to."""

    config: Config
    seed: int  # of the order of the images, their augmentation, dropout and new heads
    start: str  # a hash of what holds for the whole trial: its model, images, seed and custom keys
    stages: tuple[Stage, ...]
    # For display, by epoch. Plans that compute the same may differ in these.
    trainable: tuple[tuple[str, ...], ...]  # in the config's unit
    batch_sizes: tuple[int, ...]

    @functools.cached_property
    def key(self) -> str:
        """A hash that is equal for two configs exactly when they are the same trial."""
        return digest(self.start, [stage.key for stage in self.stages])

    @property
    def active_config(self) -> dict[str, Value]:
        """The keys of the config that have an effect, with their values."""
        return self.config.active(len(self.stages))

    @property
    def effective_config(self) -> dict[str, Value]:
        """The same, with the optional keys that have their defaults. A search may have chosen a default."""
        return self.config.effective(len(self.stages))

    def summary(self, epoch: int) -> dict[str, Any]:
        """Return the facts about an epoch's stage that its record holds."""
        stage = self.stages[epoch]
        return {
            "lr": 0.0 if stage.training is None else stage.training.lr.at(epoch + 0.5),
            "trainable_layers": len(self.trainable[epoch]),
            "batch_size": self.batch_sizes[epoch],
            "head": stage.head is not None,
        }


def _start_key(config: Config, **more: Value) -> str:
    optional = {key: value for key, value in config.active(1).items() if key in OPTIONAL_KEYS}
    for key in ("trial_seed", "train_epochs", "cooldown_epochs"):  # the seed and the stages tell these apart
        optional.pop(key, None)
    return digest(config.model, config.custom, optional | more)


def _probe_plan(config: ProbeConfig, layers: LayerMap, seed: int) -> Plan:
    """Return a plan of one epoch, in which the classifier is solved on the frozen model's features."""
    training = TrainSettings(
        layers=((layers.classifier, 1.0),),
        update_frozen_bn=False,
        batch_size=0,
        microbatch=0,
        lr=LrCurve(0.0, "constant", 0.0, 1),
        optimizer=SOLVER,
        momentum=None,
        weight_decay=0.0,
        label_smoothing=0.0,
        class_weights=config.class_weights,
        sampling="natural",
    )
    block = next(layer.block for layer in layers.layers if layer.name == layers.classifier)
    return Plan(config, seed, _start_key(config), (Stage(0, None, training),), ((block,),), (0,))


def _lr_factors(config: TunedConfig, layers: LayerMap) -> dict[str, float]:
    """Return each layer's factor on the learning rate: 1 at the output, times `layer_lr_decay` per unit."""
    factors = {}
    for depth, names in enumerate(reversed(layers.units(config.unfreeze_unit).values())):
        for name in names:
            factors[name] = config.layer_lr_decay**depth
    return factors


def _head_at(config: TunedConfig, epoch: int) -> NewHead | None:
    if config.head_epoch is None or epoch < config.head_epoch:
        return None
    init: HeadInit = "random" if config.head_mode == "replace" else config.head_init
    return NewHead(config.head_mode, init, config.head_epoch)


def _batch_size_at(config: TunedConfig, epoch: int) -> int:
    if config.growth_epoch is None or epoch < config.growth_epoch:
        return config.batch_size
    return config.batch_size * config.batch_multiplier


def _lr_curve(config: TunedConfig, epoch: int, epochs: int) -> LrCurve:
    """Before its cool-down, a constant rate does not depend on the length, so all lengths share it."""
    curve = LrCurve(config.lr, config.lr_schedule, config.warmup_epochs, epochs)
    if config.lr_schedule != "constant":
        return curve
    if epoch < epochs - config.cooldown_epochs:
        return curve._replace(epochs=0)
    return curve._replace(cooldown=config.cooldown_epochs)


def _tuned_start_key(config: TunedConfig, seed: int, sweep_seed: int) -> str:
    more: dict[str, Value] = {}
    if config.start_solved:  # a first stage in which nothing trains does not hold the class weights
        more["class_weights"] = config.class_weights
    if seed != sweep_seed:
        more["trial_seed"] = seed
    return _start_key(config, **more)


def _tuned_plan(config: TunedConfig, epochs: int, layers: LayerMap, sweep_seed: int) -> Plan:
    units = layers.units(config.unfreeze_unit)
    epochs = config.length(epochs)
    lr_factors = _lr_factors(config, layers)
    stages = []
    trainable_units = []
    batch_sizes = []
    for epoch in range(epochs):
        names = trainable_layers(config, layers, epoch)
        head = _head_at(config, epoch)
        batch_size = _batch_size_at(config, epoch)
        update_frozen_bn = config.frozen_bn == "update" and any(
            layer.batch_norm and layer.name not in names for layer in layers.layers
        )
        training = TrainSettings(
            layers=tuple(
                (layer.name, lr_factors[layer.name]) for layer in layers.layers if layer.name in names
            ),
            update_frozen_bn=update_frozen_bn,
            batch_size=batch_size,
            microbatch=config.batch_size,
            lr=_lr_curve(config, epoch, epochs),
            optimizer=config.optimizer,
            momentum=config.momentum if config.optimizer == "sgd" else None,
            weight_decay=config.weight_decay,
            label_smoothing=config.label_smoothing,
            class_weights=config.class_weights,
            sampling=config.sampling,
        )
        has_stacked_head = head is not None and head.mode != "replace"
        stages.append(Stage(epoch, head, training if names or has_stacked_head else None))
        trainable_units.append(tuple(unit for unit, members in units.items() if names.intersection(members)))
        batch_sizes.append(batch_size)
    seed = sweep_seed if config.trial_seed is None else config.trial_seed
    start = _tuned_start_key(config, seed, sweep_seed)
    return Plan(config, seed, start, tuple(stages), tuple(trainable_units), tuple(batch_sizes))


def compile_plan(config: Config, epochs: int, layers: LayerMap, sweep_seed: int = 0) -> Plan:
    """Turn a config into one stage for each epoch."""
    if isinstance(config, ProbeConfig):
        return _probe_plan(config, layers, sweep_seed)
    assert isinstance(config, TunedConfig)
    return _tuned_plan(config, epochs, layers, sweep_seed)
