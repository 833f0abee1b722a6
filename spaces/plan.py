"""Compiles a config into one stage per epoch."""

import functools
import hashlib
import json
import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from thawtune.spaces.config import OPTIONAL_KEYS, Config, HeadInit, HeadMode
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.unfreeze_schedule import trainable_layers

SOLVER = "lbfgs"  # a probe's optimizer


def digest(*parts: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


class LrCurve(NamedTuple):
    peak: float
    schedule: str
    warmup: float
    epochs: int

    def at(self, epoch: float) -> float:
        """The learning rate at a fractional epoch, so that a change of batch size does not bend it."""
        if epoch < self.warmup:
            return self.peak * epoch / self.warmup
        done = (epoch - self.warmup) / (self.epochs - self.warmup)
        if self.schedule == "cosine":
            return self.peak * (1 + math.cos(math.pi * done)) / 2
        if self.schedule == "step":
            return self.peak * 0.1 ** ((done >= 0.5) + (done >= 0.75))
        return self.peak


class InputSpec(NamedTuple):
    """Which images a trial trains on, and in what form."""

    image_size: int
    fit: str
    augment: str
    limit: int | None = None  # on the training images
    with_val: bool = False  # as a refit does


class Head(NamedTuple):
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
    """All that the training loop is told about an epoch. Its key hashes every field."""

    epoch: int
    head: Head | None
    training: TrainSettings | None  # None where nothing is trainable: the epoch only evaluates

    @functools.cached_property
    def key(self) -> str:
        return digest(*(getattr(self, part.name) for part in fields(self)))


@dataclass(frozen=True, eq=False)
class Plan:
    config: Config
    start: str  # a hash of what holds for the whole trial: the model, its images and the user's own keys
    stages: tuple[Stage, ...]
    # For display, by epoch. Plans that compute the same may differ in these.
    trainable: tuple[tuple[str, ...], ...]  # in the config's unit
    batch_sizes: tuple[int, ...]

    @functools.cached_property
    def key(self) -> str:
        """Equal for two configs exactly when they are the same trial."""
        return digest(self.start, [stage.key for stage in self.stages])

    def shown(self, epoch: int) -> dict[str, Any]:
        """What a record says of the epoch's stage."""
        stage = self.stages[epoch]
        return {
            "lr": 0.0 if stage.training is None else stage.training.lr.at(epoch + 0.5),
            "trainable_layers": len(self.trainable[epoch]),
            "batch_size": self.batch_sizes[epoch],
            "head": stage.head is not None,
        }


def _start(config: Config) -> str:
    keys = {key: value for key, value in config.active(1).items() if key in OPTIONAL_KEYS}
    return digest(config.model, config.custom, *([keys] if keys.keys() - config.custom.keys() else []))


def _probe(config: Config, layers: LayerMap) -> Plan:
    """One epoch, in which the classifier is solved for on the frozen model's features."""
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
    return Plan(config, _start(config), (Stage(0, None, training),), ((block,),), (0,))


def compile_plan(config: Config, epochs: int, layers: LayerMap) -> Plan:
    if config.probe:
        return _probe(config, layers)
    units = layers.units(config.unfreeze_unit)
    epochs = config.length(epochs)
    # Each layer's share of the learning rate: 1 at the output, times `layer_lr_decay` per step inward.
    from_output = enumerate(reversed(units.values()))
    shares = {name: config.layer_lr_decay**depth for depth, names in from_output for name in names}
    stages = []
    trainable = []
    batch_sizes = []
    for epoch in range(epochs):
        names = trainable_layers(config, layers, epoch)
        head = None
        if config.head_epoch is not None and epoch >= config.head_epoch:
            init: HeadInit = "random" if config.head_mode == "replace" else config.head_init
            head = Head(config.head_mode, init, config.head_epoch)
        grown = config.growth_epoch is not None and epoch >= config.growth_epoch
        batch_size = config.batch_size * (config.batch_multiplier if grown else 1)
        training = TrainSettings(
            layers=tuple((x.name, shares[x.name]) for x in layers.layers if x.name in names),
            update_frozen_bn=config.frozen_bn == "update"
            and any(x.batch_norm and x.name not in names for x in layers.layers),
            batch_size=batch_size,
            microbatch=config.batch_size,
            lr=LrCurve(config.lr, config.lr_schedule, config.warmup_epochs, epochs),
            optimizer=config.optimizer,
            momentum=config.momentum if config.optimizer == "sgd" else None,
            weight_decay=config.weight_decay,
            label_smoothing=config.label_smoothing,
            class_weights=config.class_weights,
            sampling=config.sampling,
        )
        trains = bool(names) or (head is not None and head.mode != "replace")
        stages.append(Stage(epoch, head, training if trains else None))
        trainable.append(tuple(unit for unit, members in units.items() if names.intersection(members)))
        batch_sizes.append(batch_size)
    return Plan(config, _start(config), tuple(stages), tuple(trainable), tuple(batch_sizes))
