"""One point of a search space, and the rules for which of its keys have an effect."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from thawtune.spaces.resize import ResizeMode
from thawtune.spaces.section import Nullable, Real, Section, Text, Whole, Word

Value = bool | int | float | str | None
EpochOrNone = Annotated[Annotated[Whole, Field(ge=0)] | None, Nullable]
CountOrAll = Annotated[Whole, Field(ge=-1)]
Positive = Annotated[Whole, Field(ge=1)]
CountOrNone = Annotated[Positive | None, Nullable]
ImageSize = Annotated[Whole, Field(ge=8, le=2048)]
Augment = Literal["none", "flip", "standard", "strong", "strong_no_flip"]
HeadMode = Literal["stack", "detached", "replace"]
HeadInit = Literal["identity", "random"]


class Config(Section):
    """How one trial trains. A key's effect depends only on keys above it, so they are drawn in this order."""

    prefix: ClassVar[str] = "space."

    model: Text = ""
    image_size: ImageSize | None = None  # None is data.image_size
    fit: Annotated[ResizeMode, Word] | None = None  # None is data.fit
    train_limit: CountOrNone = None
    probe: bool = False
    augment: Annotated[Augment, Word] | None = None  # None is data.augment
    train_epochs: CountOrNone = None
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
    unfreeze_unit: Annotated[Literal["block", "layer"], Word] = "block"
    label_smoothing: Annotated[Real, Field(ge=0, lt=1)] = 0.0
    class_weights: Annotated[Literal["none", "sqrt", "balanced"], Word] = "none"
    sampling: Annotated[Literal["natural", "balanced"], Word] = "natural"
    lr_schedule: Annotated[Literal["cosine", "step", "constant"], Word] = "cosine"
    warmup_epochs: Annotated[Real, Field(ge=0)] = 0.0
    custom: dict[str, Value] = Field(default_factory=dict)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any], own: Container[str] = ()) -> "Config":
        """Reads the flat form, in which the user's own keys stand beside the built-in ones.

        `own` names those of the user's keys that are also in `OPTIONAL_KEYS`.
        """
        custom = {key: value for key, value in values.items() if key not in DEFAULTS or key in own}
        return cls(**{key: value for key, value in values.items() if key not in custom}, custom=custom)

    def _built_in(self) -> dict[str, Value]:
        values = {key: getattr(self, key) for key in DEFAULTS}
        return {key: value for key, value in values.items() if value or key not in OPTIONAL_KEYS}

    def flat(self) -> dict[str, Value]:
        return self._built_in() | self.custom

    def active(self, epochs: int) -> dict[str, Value]:
        """The flat form without the keys that have no effect here."""
        values = DEFAULTS | self._built_in()
        active = {key: value for key, value in self._built_in().items() if has_effect(key, values, epochs)}
        if self.batch_multiplier == 1:
            active.pop("batch_multiplier_epoch", None)
        if self.unfreeze_from_epoch != -1 and not _has_room(values):
            active.pop("unfreeze_from_epoch", None)
        return active | self.custom

    def length(self, epochs: int) -> int:
        """The epochs of this trial, in a sweep that has `epochs`."""
        return 1 if self.probe else self.train_epochs or epochs

    @property
    def backbone(self) -> str:
        """The name of the model at this config's image size."""
        return backbone_name(self.model, self.image_size)

    @property
    def growth_epoch(self) -> int | None:
        return self.head_epoch if self.batch_multiplier_epoch is None else self.batch_multiplier_epoch


DEFAULTS: dict[str, Value] = Config().model_dump(exclude={"custom"})
# They stand in the flat form only where they are set. A sweep may use their names for keys of its own.
OPTIONAL_KEYS = ("image_size", "fit", "train_limit", "probe", "augment", "train_epochs")
_PROBE_KEYS = ("model", "image_size", "fit", "train_limit", "probe", "class_weights")
Values = Mapping[str, Any]


def backbone_name(model: str, image_size: int | None) -> str:
    return model if image_size is None else f"{model}@{image_size}"


def _freezes(values: Values, epochs: int) -> bool:
    return bool(values["unfreeze_from_epoch"] != -1)


def _has_room(values: Values) -> bool:
    initial = values["unfreeze_layers_initial"]
    most = values["unfreeze_layers_max"]
    return bool(initial != -1 and (most == -1 or most > initial))


def _may_climb(values: Values, epochs: int) -> bool:
    return 0 <= values["unfreeze_from_epoch"] < epochs - 1 and _has_room(values)


_RULES: dict[str, Callable[[Values, int], bool]] = {
    "unfreeze_layers_initial": _freezes,
    "unfreeze_epoch_step": _may_climb,
    "unfreeze_layer_step": lambda v, n: (
        _may_climb(v, n) and v["unfreeze_from_epoch"] + v["unfreeze_epoch_step"] < n
    ),
    "unfreeze_layers_max": _freezes,
    "unfreeze_layers_must_include": _freezes,
    "always_trainable": _freezes,
    "frozen_bn": _freezes,
    "unfreeze_unit": lambda v, n: _freezes(v, n) or v["layer_lr_decay"] != 1,
    "head_mode": lambda v, n: v["head_epoch"] is not None,
    "head_init": lambda v, n: v["head_epoch"] is not None and v["head_mode"] != "replace",
    "batch_multiplier": lambda v, n: v["head_epoch"] is not None or v["batch_multiplier_epoch"] is not None,
    "momentum": lambda v, n: v["optimizer"] == "sgd",
}


def has_effect(key: str, earlier: Values, epochs: int) -> bool:
    """Whether `key` can matter, given the values of the keys above it in `Config`."""
    if earlier["probe"]:
        return key in _PROBE_KEYS
    return key not in _RULES or _RULES[key](earlier, earlier["train_epochs"] or epochs)


class TrialConfig(Mapping[str, Any]):
    """What a factory receives: every key of the trial, as `config.lr` or `config["lr"]`.

    It notes the keys that were read, because trials that differ in one of those cannot share epochs.
    """

    def __init__(self, config: Config) -> None:
        self._values = config.flat()
        self.keys_read: set[str] = set()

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
