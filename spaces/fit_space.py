"""What `fit` chooses among: its backbones and their sizes, and the settings that pin some of its choices."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import ByteSize

from thawtune.spaces.config import Config
from thawtune.spaces.domain import SUITED_RATES, Choice, Domain, Range
from thawtune.spaces.errors import InputError
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.section import normalize_keys, normalize_word
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Search, Sweep


class Candidate(NamedTuple):
    """The figures decide whether it is worth fetching. After that, measurements do."""

    sizes: tuple[int, ...]
    multiply_adds: float  # for an image of the first size
    parameters: float


# Cheapest first. All have the Apache 2.0 licence.
CANDIDATES = {
    "mobilenetv3_large_100.ra_in1k": Candidate((96, 160, 224), 0.04e9, 4.2e6),
    "resnet18.a1_in1k": Candidate((64, 112, 160, 224), 0.15e9, 11.1e6),
    "facebook/dinov2-small": Candidate((112, 168, 224, 336), 1.4e9, 22e6),
    "facebook/dinov2-base": Candidate((112, 168, 224, 336), 5.6e9, 86e6),
    "convnext_small.fb_in22k": Candidate((224,), 8.7e9, 49e6),
    "facebook/dinov2-large": Candidate((224, 336), 78e9, 304e6),
}
_ONLY_UNDER_LIMITS = "mobilenetv3_large_100.ra_in1k"
_SIZES = (64, 112, 160, 224)  # of any other model
MAX_FIT_EPOCHS = 60
_FROZEN_OUTPUT = ByteSize(12 * 10**9)  # for all backbones, of which a fit uses a few
_SHOWN = (
    "unfreeze_layers_initial",
    "unfreeze_layers_max",
    "unfreeze_layer_step",
    "batch_size",
    "batch_multiplier",
)


def sizes_for(model: str, pins: Space) -> list[int]:
    if pins.has("image_size"):
        return sorted(pins.extremes("image_size"))
    return list(CANDIDATES[model].sizes if model in CANDIDATES else _SIZES)


def largest_size(sweep: Sweep) -> int:
    """The largest image size that any trial of a sweep or a fit may have."""
    if sweep.search.is_fit:
        return max(size for model in sweep.model_names for size in sizes_for(model, sweep.full_space))
    return largest_stated_size(sweep)


def largest_stated_size(sweep: Sweep) -> int:
    """The largest in the sweep's own settings. A fit may choose larger ones."""
    return int(max(size or sweep.data.image_size for size in sweep.full_space.extremes("image_size")))


def depth(layers: LayerMap, share: float) -> int:
    """So much of a model in blocks, counted from the output, with the classifier and at least one more."""
    return min(len(layers.blocks), max(2, round(share * len(layers.blocks))))


def tuning_depths(layers: LayerMap) -> set[int]:
    """Those at which frozen output is kept."""
    return {1, *(depth(layers, share) for share in (0.2, 0.3, 0.5))}


def fit_sweep(values: Mapping[str, Any], search_keys: Mapping[str, Any]) -> Sweep:
    """The sweep of a fit, from the keys that the user has set. Those stay set."""
    values = normalize_keys(values, "")
    own = values.get("search") or {}
    own = own.model_dump(exclude_unset=True) if isinstance(own, Search) else own
    if isinstance(own, Mapping):
        own = {"algorithm": "fit", "refit": True} | normalize_keys(own, "search.") | dict(search_keys)
        if normalize_word(own["algorithm"]) != "fit":
            raise InputError("search.algorithm: `fit` plans its own trials. Leave this out, or use `run`.")
    given = Sweep(**{"epochs": MAX_FIT_EPOCHS} | values | {"search": own, "space": values.get("space") or {}})
    pins = given.space or Space()
    data = given.data
    search = given.search
    for key in [key for key in ("start_with", "rungs", "keep") if getattr(search, key)]:
        raise InputError(f"search.{key}: `fit` plans its own trials. Pin keys under `space`, or use `run`.")
    for key in sorted(pins.own & Config.model_fields.keys()):
        raise InputError(f"space.custom.{key}: `fit` needs this name. Choose another.")
    if pins.has("probe") and pins.extremes("probe") != [True]:
        raise InputError(
            "space.probe: `fit` always begins with probes. Set it to true for nothing but probes."
        )
    if any(pins.has(key) and None in pins.extremes(key) for key in ("image_size", "fit", "train_epochs")):
        raise InputError("space: for `fit`, image_size, fit and train_epochs cannot be null. Leave them out.")
    fixed: dict[str, Domain] = {
        k: Choice(getattr(data, k)) for k in data.model_fields_set & {"image_size", "augment"}
    }
    if "epochs" in values:
        fixed["train_epochs"] = Choice(given.epochs)
    pins = pins.with_domains(**{key: domain for key, domain in fixed.items() if not pins.has(key)})
    if pins.domains.get("lr") == SUITED_RATES:  # which is what it does anyway
        del pins.domains["lr"]
    models: Any = given.model
    if "model" not in values:
        if given.weights != "pretrained" or given.layers is not None:
            raise InputError(
                "model: with `weights` or `layers`, `fit` has to be told which model they are for."
            )
        has_limits = search.max_latency or search.max_params
        models = tuple(name for name in CANDIDATES if has_limits or name != _ONLY_UNDER_LIMITS)
    # The first look at the images decodes them for the first probe.
    first = sizes_for(models[0] if isinstance(models[0], str) else "", pins)[0]
    changes = {
        "model": models,
        "space": pins,
        "data": data.model_copy(update={"image_size": first, "augment": "none"}),
    }
    if "frozen_output" not in given.budgets.model_fields_set:
        changes["budgets"] = given.budgets.model_copy(update={"frozen_output": _FROZEN_OUTPUT})
    return given.model_copy(update=changes)


def searched_space(sweep: Sweep, backbones: Iterable[str]) -> Space:
    """One that holds every config of a fit, for the views."""
    sizes = sorted({int(name.rpartition("@")[2]) for name in backbones})
    domains: Mapping[str, Domain] = {
        "model": Choice(*sweep.model_names),
        "image_size": Choice(*sizes),
        "augment": Choice("none", "flip", "strong", "strong_no_flip"),
        "train_epochs": Range(1, sweep.epochs),
        "head_epoch": Choice(None, *range(sweep.epochs)),
        "lr": Range(1e-6, 0.1, log=True),
        "layer_lr_decay": Range(0.5, 1.0),
        **dict.fromkeys(_SHOWN, Range(-1, 256)),
    }
    pins = sweep.full_space
    return pins.with_domains(**{key: d for key, d in domains.items() if not pins.has(key)})
