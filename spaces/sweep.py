"""Everything that defines a sweep, as a sweep file or a Python caller gives it."""

import os
import sys
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ByteSize, Field, PlainSerializer, PlainValidator, model_validator

from thawtune.spaces.augmentation import Augment
from thawtune.spaces.backbone import Backbone, InputSpec
from thawtune.spaces.config import DEFAULTS, Config, CountOrNone, ImageSize, Positive, Seed, Value
from thawtune.spaces.domain import RangeByModel
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import FACTORY_KEYS, is_factory, name_of
from thawtune.spaces.implied_settings import as_space, with_epochs_of_the_space, with_models_of_the_space
from thawtune.spaces.presets import default_space
from thawtune.spaces.resize import ResizeMode
from thawtune.spaces.section import Nullable, Real, Section, Text, Word, as_list, normalize_word
from thawtune.spaces.space import MAX_CHOICES, Space, unknown_key
from thawtune.spaces.units import Bytes, Count, Latency, Seconds

EPOCH_KEYS = ("head_epoch", "batch_multiplier_epoch", "warmup_epochs")  # which must lie within a trial
DEFAULT_EPOCHS = 9
MAX_EPOCHS = 1000
MAX_TRIALS = 100_000
DEFAULT_TRIALS = 32
TRIALS_UNDER_A_BUDGET = 1000
_MAX_CLASS_LEVEL = 32
_FIT_KEYS = ("max_latency", "max_params", "refit")
STORED_DATASET = "<dataset>"  # what the record says in place of a Dataset object


StrategyName = Literal["sweep", "fit"]


def strategy_name(algorithm: str) -> StrategyName:
    return "fit" if algorithm == "fit" else "sweep"


def is_data_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")  # without which there can be none
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _source(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_dataset = hasattr(value, "__getitem__") and hasattr(value, "__len__")
    if value is None or (is_dataset and not isinstance(value, Mapping)):
        return value
    raise ValueError("must be a path, a name, a DataFrame or a map-style Dataset")


def _exclusions(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, str | os.PathLike):
        return os.fspath(value) or None
    if isinstance(value, list | tuple | set) and all(isinstance(path, str | os.PathLike) for path in value):
        return tuple(sorted(map(os.fspath, value)))
    raise ValueError("must be a file that lists images, or a list of their paths")


def _class_level(value: Any) -> Any:
    if normalize_word(value) in (None, "none", "null", ""):
        return None
    if normalize_word(value) == "leaf":
        return "leaf"
    if str(value).strip().isdecimal() and 1 <= int(value) <= _MAX_CLASS_LEVEL:
        return int(value)
    raise ValueError(f"must be leaf, or a number from 1 to {_MAX_CLASS_LEVEL}")


def _column(value: Any) -> Any:
    """A list's columns, and some of a DataFrame's, are named by numbers."""
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _label_columns(value: Any) -> Any:
    """Return one column as it is, and several as a tuple."""
    if not isinstance(value, list | tuple):
        value = [value]
    names = tuple(map(_column, value))
    if names == (None,):
        return None
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("must be a column's name, or a list of names")
    if len(set(names)) < len(names):
        raise ValueError("names a column twice")
    return names if len(names) > 1 else names[0]


def _per_colour(value: Any) -> Any:
    """Return one number three times. A tensor or an array is taken as a list."""
    if value is None:
        return None
    values = as_list(value.tolist() if hasattr(value, "tolist") else value)
    if len(values) not in (1, 3):
        raise ValueError("must be one number, or three for red, green and blue")
    if any(isinstance(number, int | float) and number > 1 for number in values):
        raise ValueError("is for pixels from 0 to 1. Divide by 255")
    return values * 3 if len(values) == 1 else values


def _task(value: Any) -> Any:
    return normalize_word(value).replace("_", "") if isinstance(value, str) else value


def _runtime(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = normalize_word(value).replace("_", "-").replace("onnxruntime", "onnx")
    return {"torch": "pytorch", "int8": "onnx-int8"}.get(name, name)


def _configs(value: Any) -> Any:
    configs = as_list(value)
    if len(configs) > MAX_CHOICES or not all(isinstance(config, Mapping) and config for config in configs):
        raise ValueError(f"must list up to {MAX_CHOICES} configs, as in [{{lr: 0.005}}, {{head_epoch: 3}}]")
    return configs


def _factory(value: Any) -> Any:
    if value is None or callable(value) or (isinstance(value, str) and is_factory(value)):
        return value
    raise ValueError("must name a factory as package.module:function")


def _model(value: Any) -> Any:
    if callable(value):
        return value
    if isinstance(value, os.PathLike):
        return os.path.join(".", value)
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise ValueError("must be a timm or Hugging Face name, a folder, torchvision/NAME or module:function")


def _single(value: Any) -> Any:
    if isinstance(value, list | tuple | Mapping):
        raise ValueError("must be one value. To search several, list them under `space`")
    return value


def _weights(value: Any) -> Any:
    word = "none" if value is None else normalize_word(value)
    return word if word in ("pretrained", "none") else value


def _data(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return {"path": value}
    return value if value is None or isinstance(value, Mapping | Data) else {"dataset": value}


Source = Annotated[Any, PlainValidator(_source)]
FactoryField = Annotated[Any, PlainValidator(_factory)]
ModelField = Annotated[Any, PlainValidator(_model)]
# Without a serializer of its own, pydantic warns whenever a list of paths is written as JSON.
Exclusions = Annotated[
    str | tuple[str, ...] | None, PlainValidator(_exclusions), PlainSerializer(lambda value: value)
]
Task = Literal["multiclass", "multilabel", "regression"]
Runtime = Literal["pytorch", "onnx", "onnx-int8"]
RUNTIME_NAMES: dict[Runtime, str] = {
    "pytorch": "PyTorch",
    "onnx": "onnxruntime",
    "onnx-int8": "onnxruntime with int8",
}
ClassLevel = int | Literal["leaf"] | None
Column = Annotated[Text, BeforeValidator(_column)]
Portion = Annotated[Real, Field(gt=0, le=1)]
PageNumbers = Annotated[tuple[Positive, ...], Field(min_length=1, max_length=3)]
Means = Annotated[tuple[Annotated[Real, Field(ge=0, le=1)], ...] | None, BeforeValidator(_per_colour)]
Deviations = Annotated[tuple[Portion, ...] | None, BeforeValidator(_per_colour)]
Several = BeforeValidator(lambda value: None if value is None else as_list(value))
OrDefaults = BeforeValidator(lambda value: {} if value is None else value)


class Data(Section):
    """The `data` section of a sweep: where the images are, and how they are split and resized."""

    prefix: ClassVar[str] = "data."

    path: Text | None = None
    dataset: Source = None
    val: Source = None
    test: Source = None
    task: Annotated[Literal["auto", Task], BeforeValidator(_task)] = "auto"
    image_size: Annotated[ImageSize, BeforeValidator(_single)] = 224
    augment: Annotated[Augment, Word, BeforeValidator(_single)] = "flip"
    fit: Annotated[Literal["auto", ResizeMode], Word, BeforeValidator(_single)] = "auto"
    mean: Means = None
    std: Deviations = None
    pages: Annotated[PageNumbers | None, Several] = None
    val_fraction: Annotated[Real, Field(gt=0, lt=1)] = 0.2
    val_limit: CountOrNone = None
    sample: CountOrNone = None
    train_fraction: Portion = 1.0
    max_skipped: Annotated[Real, Field(ge=0, lt=1)] = 0.05
    classes: tuple[Text, ...] | None = None
    class_level: Annotated[ClassLevel, BeforeValidator(_class_level)] = None
    images: Text | None = None
    unlabelled: Text | None = None
    image_field: Column | None = None
    label_field: Annotated[str | tuple[str, ...] | None, BeforeValidator(_label_columns)] = None
    split_field: Column | None = None
    group_field: Column | None = None
    keep_split: bool = False
    download: bool = False
    exclude: Exclusions = None
    review: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_data_frame(cls, values: Any) -> Any:
        """A DataFrame may stand in place of a table's path. It is kept where other objects are."""
        if isinstance(values, dict) and is_data_frame(values.get("path")):
            return values | {"path": None, "dataset": values["path"]}
        return values

    @model_validator(mode="after")
    def _has_a_source(self) -> "Data":
        if not self.path and (self.dataset is None or isinstance(self.dataset, str)) and not self.stored:
            raise InputError("data.path: this key is required. Give the folder that holds your images.")
        return self

    @property
    def label_fields(self) -> list[str]:
        return as_list(self.label_field)

    @property
    def finds_groups(self) -> bool:
        """Whether images may be grouped by id, file name and visual similarity."""
        return (self.group_field or "").lower() != "none"

    @property
    def stored(self) -> bool:
        """Whether the images are a Dataset that is stored in the run folder."""
        return isinstance(self.dataset, str) and self.dataset == STORED_DATASET

    def plain(self) -> dict[str, Any]:
        """Return the settings as JSON values. A Dataset object is replaced by a placeholder."""
        sources = ("dataset", "val", "test")
        values = self.model_dump(mode="json", exclude=set(sources))
        for key in sources:
            source = getattr(self, key)
            values[key] = source if source is None or isinstance(source, str) else STORED_DATASET
        return values

    @classmethod
    def without_defaults(cls, plain: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the `plain` settings that a user would have to give."""
        defaults = cls(path=".").plain()
        return {key: value for key, value in plain.items() if value != defaults[key]}


class Search(Section):
    """The `search` section of a sweep: how trials are chosen and stopped."""

    prefix: ClassVar[str] = "search."

    algorithm: Annotated[Literal["optuna", "random", "grid", "portfolio", "fit"], Word] = "optuna"
    pruner: Annotated[Literal["asha", "none"], Word] = "asha"
    rungs: Annotated[tuple[Positive, ...] | None, Several] = None
    keep: Annotated[tuple[Portion, ...] | None, Several] = None
    trials: Annotated[Annotated[Positive, Field(le=MAX_TRIALS)] | None, Nullable] = None
    metric: Text = "auto"
    mode: Annotated[Literal["auto", "max", "min"], Word] = "auto"
    time_budget: Annotated[Seconds | None, Nullable] = None
    epoch_timeout: Annotated[Seconds | None, Nullable] = None
    max_concurrent: Annotated[Positive | None, Nullable] = None
    baselines: bool = True
    start_with: Annotated[tuple[dict[Any, Any], ...], BeforeValidator(_configs)] = ()
    max_latency: Annotated[Latency | None, Nullable] = None
    runtime: Annotated[Runtime, BeforeValidator(_runtime)] = "pytorch"
    max_params: Annotated[Count | None, Nullable] = None
    refit: bool = False
    distil: Annotated[bool | None, Nullable] = None

    @property
    def trial_limit(self) -> int:
        if self.trials is not None:
            return self.trials
        if self.algorithm == "fit" or (self.algorithm == "portfolio" and self.time_budget is not None):
            return TRIALS_UNDER_A_BUDGET
        return MAX_TRIALS if self.algorithm == "grid" else DEFAULT_TRIALS

    @property
    def strategy(self) -> StrategyName:
        return strategy_name(self.algorithm)

    @property
    def runs_recipes(self) -> bool:
        return self.baselines and self.algorithm not in ("grid", "fit")

    def check_rungs(self, epochs: int) -> None:
        rungs = self.rungs
        keep = self.keep
        if rungs and (list(rungs) != sorted(set(rungs)) or rungs[-1] >= epochs):
            raise InputError(f"search.rungs: must rise and stay below {epochs}; got {list(rungs)}.")
        if keep is not None and len(keep) not in (1, len(rungs or [1])):
            raise InputError("search.keep: give one share, or one for each of search.rungs.")


class Resources(Section):
    """The `resources` section of a sweep: what each worker of a trial gets.

    A value that is left out is chosen from what the cluster has.
    """

    prefix: ClassVar[str] = "resources."

    cpus: Annotated[Real, Field(gt=0)] | None = None
    gpus: Annotated[Real, Field(ge=0)] | None = None
    accelerator: Text | None = None
    workers: Annotated[Positive, Field(le=1024)] = 1

    @model_validator(mode="after")
    def _has_one_gpu_at_most(self) -> "Resources":
        if self.gpus is not None and self.gpus > 1:
            raise InputError(
                f"resources.gpus: a worker can use one GPU at most; got {self.gpus:g}. To train each trial "
                "on several GPUs, set resources.gpus to 1 and resources.workers to their number."
            )
        return self


class Budgets(Section):
    """The `budgets` section of a sweep: limits on disk use."""

    prefix: ClassVar[str] = "budgets."

    frozen_output: Bytes = ByteSize(4 * 10**9)
    checkpoints: Bytes = ByteSize(800 * 10**6)

    @property
    def may_grow(self) -> bool:
        """Whether `checkpoints` was left out. Its default is then a minimum that grows with the model."""
        return "checkpoints" not in self.model_fields_set


class Teacher(Section):
    """The `teacher` section of a sweep: the model that labels images for a trial with the key `distil`."""

    prefix: ClassVar[str] = "teacher."

    model: Text
    image_size: ImageSize | None = None


def _teacher(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return None if normalize_word(value) in ("none", "null") else {"model": _model(value)}
    return value


class Sweep(Section):
    """The data, models, space and search of a sweep. The arguments are the keys of a sweep file."""

    data: Annotated[Data, BeforeValidator(_data)]
    model: Annotated[tuple[ModelField, ...], Several, Field(min_length=1)] = ("resnet18.a1_in1k",)
    weights: Annotated[Text, BeforeValidator(_weights)] = "pretrained"
    start_from: Text | None = None
    teacher: Annotated[Teacher | None, BeforeValidator(_teacher)] = None
    layers: tuple[Text, ...] | None = None
    epochs: Annotated[Positive, Field(le=MAX_EPOCHS)] = DEFAULT_EPOCHS
    space: Annotated[Space | None, PlainValidator(as_space)] = None
    search: Annotated[Search, OrDefaults] = Search()
    resources: Annotated[Resources, OrDefaults] = Resources()
    budgets: Annotated[Budgets, OrDefaults] = Budgets()
    precision: Annotated[Literal["auto", "fp32", "tf32", "bf16", "fp16"], Word] = "auto"
    own_convolutions: bool = True
    cache: bool = True
    seed: Seed = 0
    modules: Text | None = None
    algorithms: FactoryField = None
    callbacks: FactoryField = None
    loggers: FactoryField = None
    transform: FactoryField = None

    @classmethod
    def _advice(cls, key: str) -> str:
        sections = {
            "data": list(Data.model_fields),
            "space": [*DEFAULTS, "custom"],
            "search": list(Search.model_fields),
            "resources": list(Resources.model_fields),
        }
        for section, keys in sections.items():
            if key in keys:
                return f"It belongs under `{section}`, as {section}.{key}."
        return super()._advice(key)

    @property
    def model_names(self) -> list[str]:
        return [name_of(model) for model in self.model]

    @property
    def hooks(self) -> dict[str, Any]:
        """The factories other than the model's, by their sweep key."""
        return {key: getattr(self, key) for key in FACTORY_KEYS if getattr(self, key) is not None}

    @property
    def full_space(self) -> Space:
        """The searched space, with the model as one of its keys. It may hold only pinned keys."""
        return (self.space or default_space(self.epochs)).with_models(self.model_names)

    def backbone(self, config: Config) -> Backbone:
        return Backbone.of(config, self.data.image_size, self.data.fit)

    def input_spec(self, config: Config) -> InputSpec:
        return InputSpec(self.backbone(config), config.augmentation(self.data.augment), config.train_limit)

    @property
    def start_with(self) -> list[dict[str, Value]]:
        """The configs of `search.start_with`, checked against the space."""
        space = self.full_space
        configs = enumerate(self.search.start_with)
        return [space.checked(config, f"search.start_with[{place}].") for place, config in configs]

    @property
    def has_factory(self) -> bool:
        return bool(self.hooks) or any(map(is_factory, self.model_names))

    @property
    def runs_user_code(self) -> bool:
        """Whether a factory can affect what an epoch computes."""
        return bool(self.hooks.keys() - {"loggers"}) or any(map(is_factory, self.model_names))

    @property
    def depends_on_length(self) -> bool:
        """Whether an epoch may depend on the trial's length, as with an algorithm timed in fractions."""
        return self.algorithms is not None or self.callbacks is not None

    def plain(self) -> dict[str, Any]:
        """Return the sweep as JSON values, with callables by name and the default space written out."""
        space = self.full_space.without_models().plain()
        values = {"data": self.data.plain(), "model": self.model_names, "space": space}
        others = self.model_dump(mode="json", exclude={*values, *FACTORY_KEYS})
        others["search"]["start_with"] = self.start_with
        if self.budgets.may_grow:
            del others["budgets"]["checkpoints"]
        factories = {key: name_of(hook) for key, hook in self.hooks.items()}
        return values | others | factories

    @model_validator(mode="before")
    @classmethod
    def _take_from_the_space(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if isinstance(values.get("space"), Mapping):  # so that it is parsed only once
            values = values | {"space": as_space(values["space"])}
        return with_epochs_of_the_space(with_models_of_the_space(values), DEFAULT_EPOCHS, MAX_EPOCHS)

    @model_validator(mode="after")
    def _is_consistent(self) -> "Sweep":
        space = self.full_space
        if space.flat_keys and not self.has_factory:
            raise unknown_key(space.flat_keys[0])
        self._check_epoch_keys(space)
        self._check_batch_keys(space)
        self._check_ranges_by_model(space)
        if self.search.algorithm == "grid":
            self._check_grid(space)
        self._check_sources(space)
        self.search.check_rungs(self.epochs)
        _ = self.start_with  # reading it checks it
        for key in _FIT_KEYS:
            if getattr(self.search, key) and self.search.strategy != "fit":
                raise InputError(f"search.{key}: only `thawtune fit` takes this key.")
        if self.search.runtime != "pytorch" and not self.search.max_latency:
            raise InputError("search.runtime: it says where max_latency is measured, so set that too.")
        if len(set(self.model_names)) < len(self.model):
            raise InputError(f"model: each entry needs its own name; got {', '.join(self.model_names)}.")
        return self

    @property
    def asks_to_distil(self) -> bool:
        """Whether a fit distils: as `search.distil` says, or else given a teacher or unlabelled images."""
        if self.search.distil is not None:
            return self.search.distil
        return self.teacher is not None or self.data.unlabelled is not None

    def _check_sources(self, space: Space) -> None:
        """Check the keys that need a teacher or an earlier model."""
        if self.teacher is not None and is_factory(self.teacher.model):
            raise InputError("teacher: give a model's name or folder. It cannot be a factory.")
        has_distilled_trials = any(space.extremes("distil"))
        if has_distilled_trials and self.teacher is None and self.search.strategy == "sweep":
            raise InputError(
                "space.distil: name the model to learn from, as in teacher: facebook/dinov2-small."
            )
        can_have_teacher = self.teacher or self.search.max_latency or self.search.max_params
        is_distilling_fit = self.search.strategy == "fit" and self.asks_to_distil and can_have_teacher
        if self.data.unlabelled and not (has_distilled_trials or is_distilling_fit):
            raise InputError(
                "data.unlabelled: only distillation uses such images. Give `fit` --max-params or "
                "--max-latency, or give a sweep a `teacher` and space.distil."
            )
        if any(space.extremes("keep_head")) and self.start_from is None:
            raise InputError("space.keep_head: name the export whose head is kept, under start_from.")
        if any(space.extremes("keep_head")) and any(space.extremes("distil")):
            raise InputError("space: keep_head and distil cannot be combined.")

    def _check_epoch_keys(self, space: Space) -> None:
        lengths = [length or self.epochs for length in space.extremes("train_epochs")]
        if max(lengths) > self.epochs:
            raise InputError(f"space.train_epochs: {max(lengths)} is above `epochs`, which is {self.epochs}.")
        end = min(lengths)
        for key in EPOCH_KEYS:
            for epoch in space.extremes(key):
                if epoch is not None and epoch >= end:
                    raise InputError(
                        f"space.{key}: {epoch:g} is past the end, since the {end} epochs count "
                        f"from 0. Use a value below {end}, or raise `epochs`."
                    )
        if (cooldown := max(space.extremes("cooldown_epochs"))) > end:
            raise InputError(f"space.cooldown_epochs: {cooldown} is more than a trial's {end} epochs.")

    def _check_batch_keys(self, space: Space) -> None:
        workers = self.resources.workers
        for key in ("batch_size", "train_limit"):
            if any(count is not None and count < workers for count in space.extremes(key)):
                raise InputError(
                    f"space.{key}: the batch is divided among {workers} workers, so it must be at least "
                    f"that large."
                )

    def _check_ranges_by_model(self, space: Space) -> None:
        for key, domain in space.domains.items():
            if not isinstance(domain, RangeByModel):
                continue
            if dict(domain.ranges).keys() != set(self.model_names):
                raise InputError(f"space.{key}.by_model: name each of {', '.join(self.model_names)}.")
            if domain.whole:
                raise InputError(f"space.{key}.by_model: only a key with real numbers takes this form.")

    def _check_grid(self, space: Space) -> None:
        for key, domain in space.domains.items():
            if domain.points is None:
                where = f"space.{key}" if self.space else f"space.{key} (in the default space)"
                raise InputError(f"{where}: a grid cannot list a range of real numbers. Give a [list].")
        if space.size > MAX_TRIALS:
            raise InputError(f"space: a grid may have {MAX_TRIALS:,} points; got {space.size:,}. Use optuna.")
