"""The candidates of `fit`, and the sweep that it builds from the user's settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ByteSize

from thawtune.spaces.config import KERNEL_HEAD_KEYS
from thawtune.spaces.domain import Choice
from thawtune.spaces.errors import InputError
from thawtune.spaces.portfolio_space import EPOCHS_UNDER_A_BUDGET, IMAGE_SIZES, check_no_rungs, pinned_space
from thawtune.spaces.section import normalize_keys, normalize_word
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Search, Sweep


class Candidate(NamedTuple):
    """A default model of `fit`. These figures decide whether it is worth downloading."""

    sizes: tuple[int, ...]
    multiply_adds: float  # for an image of the first size
    parameters: float

    def work(self, size: int) -> float:
        """Return about the multiply-adds for an image of any size."""
        return self.multiply_adds * (size / self.sizes[0]) ** 2


# Cheapest first. All have the Apache 2.0 licence.
CANDIDATES = {
    "mobilenetv3_large_100.ra_in1k": Candidate((96, 160, 224), 0.04e9, 4.2e6),
    "resnet18.a1_in1k": Candidate(IMAGE_SIZES, 0.15e9, 11.1e6),
    "facebook/dinov2-small": Candidate((112, 168, 224, 336), 1.4e9, 22e6),
    "facebook/dinov2-base": Candidate((112, 168, 224, 336), 5.6e9, 86e6),
    "facebook/dinov2-large": Candidate((224, 336), 78e9, 304e6),
}
TEACHERS = ("facebook/dinov2-small", "facebook/dinov2-base", "facebook/dinov2-large")
_ONLY_UNDER_LIMITS = "mobilenetv3_large_100.ra_in1k"
_FROZEN_OUTPUT = ByteSize(12 * 10**9)  # for all backbones, of which a fit uses a few


def sizes_for(model: str, pins: Space) -> list[int]:
    if pins.has("image_size"):
        return sorted(pins.extremes("image_size"))
    return list(CANDIDATES[model].sizes if model in CANDIDATES else IMAGE_SIZES)


def fit_sweep(values: Mapping[str, Any], search_keys: Mapping[str, Any]) -> Sweep:
    """Build the sweep of a fit. Every key that the user has set is pinned to its value."""
    values = normalize_keys(values, "")
    search = _search_settings(values.get("search") or {}, search_keys)
    settings = (
        {"epochs": EPOCHS_UNDER_A_BUDGET} | values | {"search": search, "space": values.get("space") or {}}
    )
    given = Sweep(**settings)
    _check_fit_settings(given)
    changes: dict[str, Any] = {"space": _pinned_space(given, pins_epochs="epochs" in values)}
    if "model" not in values:
        changes["model"] = _default_models(given)
    if "frozen_output" not in given.budgets.model_fields_set:
        changes["budgets"] = given.budgets.model_copy(update={"frozen_output": _FROZEN_OUTPUT})
    return given.model_copy(update=changes)


def _search_settings(given: Any, search_keys: Mapping[str, Any]) -> Any:
    if isinstance(given, Search):
        given = given.model_dump(exclude_unset=True)
    if not isinstance(given, Mapping):  # `Sweep` reports this
        return given
    settings = {"algorithm": "fit", "refit": True} | normalize_keys(given, "search.") | dict(search_keys)
    if normalize_word(settings["algorithm"]) != "fit":
        raise InputError("search.algorithm: `fit` plans its own trials. Leave this out, or use `run`.")
    return settings


def _check_fit_settings(given: Sweep) -> None:
    check_no_rungs(given, "`fit`", "use `run`")
    pins = given.space or Space()
    if pins.has("probe") and pins.extremes("probe") not in ([True], ["inner"], ["kernel"]):
        raise InputError("space.probe: `fit` always begins with probes. Set it to true to run only probes.")
    for key in KERNEL_HEAD_KEYS:
        if pins.has(key):
            raise InputError(f"space.{key}: `fit` sets this key itself. Leave it out, or use `run`.")
    if any(pins.has(key) and None in pins.extremes(key) for key in ("image_size", "fit", "train_epochs")):
        raise InputError("space: for `fit`, image_size, fit and train_epochs cannot be null. Leave them out.")


def _pinned_space(given: Sweep, pins_epochs: bool) -> Space:
    """Return the user's space, plus the settings outside it that also pin a key."""
    pins = pinned_space(given, ("image_size", "augment"))
    if pins_epochs and not pins.has("train_epochs"):
        return pins.with_domains(train_epochs=Choice(given.epochs))
    return pins


def _default_models(given: Sweep) -> tuple[str, ...]:
    is_for_one_model = {
        "weights": given.weights != "pretrained",
        "layers": given.layers is not None,
        "data.mean": given.data.mean is not None,
        "data.std": given.data.std is not None,
    }
    for key in filter(is_for_one_model.get, is_for_one_model):
        if given.start_from is not None:  # which names the model
            return ()
        raise InputError(f"model: with `{key}`, `fit` has to be told which model that is for.")
    has_limits = given.search.max_latency or given.search.max_params
    return tuple(name for name in CANDIDATES if has_limits or name != _ONLY_UNDER_LIMITS)
