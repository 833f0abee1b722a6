"""One point of a search space, as a probe or as a tuned trial, and which of its keys have an effect."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationError, WrapValidator

from thawtune.spaces.augmentation import NO_AUGMENTATION, Augment, Augmentation, Flips
from thawtune.spaces.resize import ResizeMode
from thawtune.spaces.section import Nullable, Real, Section, Text, Whole, Word

Value = bool | int | float | str | None
EpochOrNone = Annotated[Annotated[Whole, Field(ge=0)] | None, Nullable]
CountOrAll = Annotated[Whole, Field(ge=-1)]
Positive = Annotated[Whole, Field(ge=1)]
CountOrNone = Annotated[Positive | None, Nullable]
ImageSize = Annotated[Whole, Field(ge=8, le=2048)]
HeadMode = Literal["stack", "detached", "replace"]
KernelProbe = Literal["inner", "kernel"]  # on inner layers: linear, or with the better of two kernels
Unit = Literal["block", "layer"]
HeadInit = Literal["identity", "random"]
ClassWeights = Annotated[Literal["none", "sqrt", "balanced"], Word]
MAX_STRENGTH = 3
Seed = Annotated[Whole, Field(ge=0, lt=2**31)]


def _probe(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Give one message, where pydantic would give one for each type of the union."""
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("must be true, false, inner or kernel") from None


ProbeSetting = Annotated[bool | Annotated[KernelProbe, Word], WrapValidator(_probe)]
_PROBE_BATCH = 32


class Config(Section):
    """How one trial trains. It is a `ProbeConfig` or a `TunedConfig`, and has here the keys that both share.

    A sweep file, Ray and the API use the flat form, which is one dict with the keys of both types.
    """

    prefix: ClassVar[str] = "space."
    uses_all_ranks: ClassVar[bool]  # under DDP. Otherwise the first rank works alone.

    model: Text = ""
    image_size: ImageSize | None = None  # None is data.image_size
    fit: Annotated[ResizeMode, Word] | None = None  # None is data.fit
    kept_depth: Annotated[Real, Field(gt=0, le=1)] = 1.0
    train_limit: CountOrNone = None
    custom: dict[str, Value] = Field(default_factory=dict)
    # The keys of the other type that the flat form had. They have no effect, but a factory may read them.
    inactive: dict[str, Value] = Field(default_factory=dict)

    @staticmethod
    def from_flat(values: Mapping[str, Any]) -> "Config":
        """Read the flat form, in which the user's own keys stand beside the built-in ones."""
        kind = ProbeConfig if values.get("probe") else TunedConfig
        built_in = {key: value for key, value in values.items() if key in DEFAULTS}
        own = {key: value for key, value in built_in.items() if key in _KEYS[kind]}
        inactive = {key: value for key, value in built_in.items() if key not in own}
        custom = {key: value for key, value in values.items() if key not in DEFAULTS}
        return kind(**own, inactive=inactive, custom=custom)

    def changed(self, **values: Value) -> "Config":
        """Return a copy with these keys of the flat form changed. A change of `probe` may change the type."""
        given = {key: getattr(self, key) for key in _KEYS[type(self)] if key in self.model_fields_set}
        return Config.from_flat(self.inactive | given | self.custom | values)

    def _built_in(self) -> dict[str, Value]:
        values = DEFAULTS | self.inactive | {key: getattr(self, key) for key in _KEYS[type(self)]}
        unset = [key for key in OPTIONAL_KEYS if values[key] == DEFAULTS[key]]
        return {key: value for key, value in values.items() if key not in unset}

    def flat(self) -> dict[str, Value]:
        """Return the built-in keys and the user's own keys in one dict."""
        return self._built_in() | self.custom

    def factory_values(self) -> dict[str, Value]:
        """Return the flat form as the user's factories read it.

        A stored sweep may have a custom key whose name is now built in. Its factories still use that name.
        """
        values = self.flat()
        for key in OPTIONAL_KEYS:
            if LEGACY_PREFIX + key in self.custom:
                values[key] = self.custom[LEGACY_PREFIX + key]
        return values

    def effective(self, epochs: int) -> dict[str, Value]:
        """Return every key that has an effect in this config, with the optional keys that are not set."""
        values = DEFAULTS | self._built_in()
        return {key: value for key, value in values.items() if has_effect(key, values, epochs)} | self.custom

    def active(self, epochs: int) -> dict[str, Value]:
        """Return the flat form without the keys that have no effect in this config."""
        flat = self.flat()
        return {key: value for key, value in self.effective(epochs).items() if key in flat}

    @abstractmethod
    def length(self, epochs: int) -> int:
        """Return the number of epochs of this trial, given the sweep's `epochs`."""

    @abstractmethod
    def augmentation(self, default: Augment) -> Augmentation:
        """Return how the training images are augmented, given the sweep's `data.augment`."""

    @property
    @abstractmethod
    def first_batch_size(self) -> int:
        """The number of images in one forward pass at the start of the trial, over all ranks."""

    @property
    def unit(self) -> Unit:
        """What the plan and the views count the trainable parts in."""
        return "block"

    @property
    def has_kernel_head(self) -> bool:
        return False

    @property
    def is_distilled(self) -> bool:
        return False


class ProbeConfig(Config):
    """A trial of one epoch, which solves a classifier or a kernel head on a frozen model."""

    uses_all_ranks = False

    probe: Annotated[Literal[True, "inner", "kernel"], Word] = True
    max_head_params: CountOrNone = None
    keep_head: bool = False
    distil: CountOrNone = None
    class_weights: ClassWeights = "none"

    def length(self, epochs: int) -> int:
        return 1

    def augmentation(self, default: Augment) -> Augmentation:
        return NO_AUGMENTATION

    @property
    def first_batch_size(self) -> int:
        return _PROBE_BATCH

    @property
    def has_kernel_head(self) -> bool:
        return isinstance(self.probe, str)

    @property
    def is_distilled(self) -> bool:
        return self.has_kernel_head and self.distil is not None


class TunedConfig(Config):
    """A trial that is fine-tuned by gradient descent."""

    uses_all_ranks = True

    augment: Annotated[Augment, Word] | None = None  # None is data.augment
    augment_strength: Annotated[Real, Field(gt=0, le=MAX_STRENGTH)] = 1.0
    flips: Annotated[Flips, Word] | None = None  # None is what `augment` has
    colour_jitter: Annotated[Real, Field(ge=0, le=MAX_STRENGTH)] = 0.0
    train_epochs: CountOrNone = None
    start_solved: bool = False
    unfreeze_from_epoch: CountOrAll = 0
    unfreeze_layers_initial: CountOrAll = 1
    unfreeze_layers_max: CountOrAll = -1
    unfreeze_epoch_step: Positive = 1
    unfreeze_layer_step: CountOrAll = 1
    unfreeze_layers_must_include: Text = ""
    always_trainable: Annotated[Text | None, Nullable] = None
    frozen_bn: Annotated[Literal["keep", "update"], Word] = "keep"
    head_epoch: EpochOrNone = None
    head_mode: Annotated[HeadMode, Word] = "stack"
    head_init: Annotated[HeadInit, Word] = "identity"
    batch_size: Positive = 32
    batch_multiplier_epoch: EpochOrNone = None
    batch_multiplier: Positive = 1
    optimizer: Annotated[Literal["adamw", "sgd"], Word] = "adamw"
    lr: Annotated[Real, Field(gt=0)] = 1e-3
    momentum: Annotated[Real, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[Real, Field(ge=0)] = 0.01
    layer_lr_decay: Annotated[Real, Field(gt=0, le=1)] = 1.0
    unfreeze_unit: Annotated[Unit, Word] = "block"
    label_smoothing: Annotated[Real, Field(ge=0, lt=1)] = 0.0
    class_weights: ClassWeights = "none"
    sampling: Annotated[Literal["natural", "balanced"], Word] = "natural"
    lr_schedule: Annotated[Literal["cosine", "step", "constant"], Word] = "cosine"
    warmup_epochs: Annotated[Real, Field(ge=0)] = 0.0
    cooldown_epochs: Annotated[Whole, Field(ge=0)] = 0
    average_weights: bool = False
    trial_seed: Annotated[Seed | None, Nullable] = None  # None is the sweep's `seed`

    def effective(self, epochs: int) -> dict[str, Value]:
        effective = super().effective(epochs)
        if self.batch_multiplier == 1:
            effective.pop("batch_multiplier_epoch", None)
        if self.unfreeze_from_epoch != -1 and not _has_layers_to_unfreeze(vars(self)):
            effective.pop("unfreeze_from_epoch", None)
        return effective

    def length(self, epochs: int) -> int:
        return self.train_epochs or epochs

    def augmentation(self, default: Augment) -> Augmentation:
        named = Augmentation.named(self.augment or default)
        strength = 1.0 if named.distortion == "none" else self.augment_strength
        return Augmentation(named.distortion, self.flips or named.flips, strength, self.colour_jitter)

    @property
    def first_batch_size(self) -> int:
        return self.batch_size

    @property
    def unit(self) -> Unit:
        return self.unfreeze_unit

    @property
    def growth_epoch(self) -> int | None:
        return self.head_epoch if self.batch_multiplier_epoch is None else self.batch_multiplier_epoch


def _flat_keys(fields: Iterable[str]) -> list[str]:
    return [key for key in fields if key not in ("custom", "inactive")]


_KEYS = {kind: _flat_keys(kind.model_fields) for kind in (Config, ProbeConfig, TunedConfig)}
KERNEL_HEAD_KEYS = ("max_head_params", "keep_head", "distil")
_FIELDS = ProbeConfig.model_fields | TunedConfig.model_fields
# Every key of the flat form. A key's effect depends only on the keys before it, so they are drawn in order.
DEFAULTS: dict[str, Value] = {
    key: False if key == "probe" else _FIELDS[key].default
    for key in (*_KEYS[Config], "probe", *KERNEL_HEAD_KEYS, *_KEYS[TunedConfig])
}
# These keys appear in the flat form only where they are set.
OPTIONAL_KEYS = (
    *("image_size", "fit", "train_limit", "probe", "augment", "train_epochs", "start_solved", "trial_seed"),
    *KERNEL_HEAD_KEYS,
    *("kept_depth", "augment_strength", "flips", "colour_jitter", "cooldown_epochs", "average_weights"),
)
LEGACY_PREFIX = "legacy_"  # the migration of a run folder puts it before a custom key that is now built in


def annotation_of(key: str) -> Any:
    """Return the type that a value of this key of the flat form must have."""
    if key == "probe":
        return ProbeSetting
    field = _FIELDS[key]
    return Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation


Values = Mapping[str, Any]


def _freezes(values: Values, epochs: int) -> bool:
    return bool(values["unfreeze_from_epoch"] != -1)


def _has_layers_to_unfreeze(values: Values) -> bool:
    initial = values["unfreeze_layers_initial"]
    most = values["unfreeze_layers_max"]
    return bool(initial != -1 and (most == -1 or most > initial))


def _unfreezes_later(values: Values, epochs: int) -> bool:
    return 0 <= values["unfreeze_from_epoch"] < epochs - 1 and _has_layers_to_unfreeze(values)


_CONDITIONS: dict[str, Callable[[Values, int], bool]] = {
    "unfreeze_layers_initial": _freezes,
    "unfreeze_epoch_step": _unfreezes_later,
    "unfreeze_layer_step": lambda values, epochs: (
        _unfreezes_later(values, epochs)
        and values["unfreeze_from_epoch"] + values["unfreeze_epoch_step"] < epochs
    ),
    "unfreeze_layers_max": _freezes,
    "unfreeze_layers_must_include": _freezes,
    "always_trainable": _freezes,
    "frozen_bn": _freezes,
    "unfreeze_unit": lambda values, epochs: _freezes(values, epochs) or values["layer_lr_decay"] != 1,
    "head_mode": lambda values, epochs: values["head_epoch"] is not None,
    "head_init": lambda values, epochs: values["head_epoch"] is not None and values["head_mode"] != "replace",
    "batch_multiplier": lambda values, epochs: (
        values["head_epoch"] is not None or values["batch_multiplier_epoch"] is not None
    ),
    "momentum": lambda values, epochs: values["optimizer"] == "sgd",
    "augment_strength": lambda values, epochs: values["augment"] not in ("none", "flip"),
    "cooldown_epochs": lambda values, epochs: values["lr_schedule"] == "constant",
}


def has_effect(key: str, earlier: Values, epochs: int) -> bool:
    """Return whether `key` can matter, given the values of the keys before it in `DEFAULTS`."""
    if key in KERNEL_HEAD_KEYS:
        return isinstance(earlier["probe"], str)
    if earlier["probe"]:
        return key in _KEYS[ProbeConfig]
    return key not in _CONDITIONS or _CONDITIONS[key](earlier, earlier["train_epochs"] or epochs)


class TrialConfig(Mapping[str, Any]):
    """The argument of a factory. It has every key of the trial, as `config.lr` or `config["lr"]`.

    It records the keys that were read, because trials that differ in one of those cannot share epochs.
    """

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = dict(values)
        self.keys_read: set[str] = set()

    @classmethod
    def of(cls, config: Config) -> "TrialConfig":
        return cls(config.factory_values())

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        self.keys_read.add(key)
        return value

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._values:
            raise AttributeError(f"the config has no key '{key}'; declare your own under space.custom")
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
