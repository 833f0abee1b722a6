"""The sweep of a search that begins with the portfolio, as `fit` and the default `run` do.

Its space holds only the keys that the user has pinned.
"""

from collections.abc import Iterable, Mapping

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import KERNEL_HEAD_KEYS, MAX_STRENGTH
from thawtune.spaces.domain import SUITED_RATES, Choice, Domain, Range
from thawtune.spaces.errors import InputError
from thawtune.spaces.plan import Plan
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Sweep

IMAGE_SIZES = (64, 96, 144, 224)
EPOCHS_UNDER_A_BUDGET = 200  # the default of `epochs`. The time usually ends a trial before.
_KEYS_OF_OTHER_SEARCHES = ("algorithm", "pruner", "rungs", "keep", "start_with")
_KEYS_OF_PROBES = ("probe", *KERNEL_HEAD_KEYS)
_KEYS_OF_TRUNKS = (
    *("model", "image_size", "kept_depth", "augment", "augment_strength", "colour_jitter"),
    *("unfreeze_layers_initial", "batch_size", "lr", "label_smoothing"),
)
_COUNT_KEYS = (
    *("unfreeze_layers_initial", "unfreeze_layers_max", "unfreeze_layer_step"),
    *("batch_size", "batch_multiplier"),
)


def suits_portfolio(search_keys: Iterable[str], space_keys: Iterable[str] = ()) -> bool:
    """Return whether a sweep that sets these keys, and no space of its own, gets the portfolio search."""
    return set(search_keys).isdisjoint(_KEYS_OF_OTHER_SEARCHES) and set(space_keys).isdisjoint(
        _KEYS_OF_PROBES
    )


def with_default_search(sweep: Sweep) -> Sweep:
    """Give a sweep the portfolio search, unless it has a space or a search of its own."""
    search = sweep.search
    if sweep.space is None and suits_portfolio(search.model_fields_set):
        search = search.model_copy(update={"algorithm": "portfolio"})
    if search.algorithm != "portfolio":
        return sweep
    check_no_rungs(sweep, "the portfolio search", "set search.algorithm: optuna")
    pins = pinned_space(sweep, ("augment",))
    for key in filter(pins.has, _KEYS_OF_PROBES):
        raise InputError(f"space.{key}: the portfolio search has no probes. Set search.algorithm: optuna.")
    epochs = sweep.epochs
    if search.time_budget is not None and "epochs" not in sweep.model_fields_set:
        epochs = EPOCHS_UNDER_A_BUDGET
    return sweep.model_copy(update={"search": search, "space": pins, "epochs": epochs})


def check_no_rungs(sweep: Sweep, who: str, otherwise: str) -> None:
    for key in ("start_with", "rungs", "keep"):
        if getattr(sweep.search, key):
            raise InputError(
                f"search.{key}: {who} plans its own trials. Pin keys under `space`, or {otherwise}."
            )


def pinned_space(sweep: Sweep, data_keys: Iterable[str]) -> Space:
    """Return the user's space, plus those of these keys that the user has set under `data`."""
    pins = sweep.space or Space()
    given = [key for key in data_keys if key in sweep.data.model_fields_set and not pins.has(key)]
    pins = pins.with_domains(**{key: Choice(getattr(sweep.data, key)) for key in given})
    if pins.domains.get("lr") == SUITED_RATES:  # the recipes have suited rates anyway
        del pins.domains["lr"]
    return pins


def searched_space(sweep: Sweep, models: Iterable[SizedModel]) -> Space:
    """Return a space that holds every config of the search. The views use it."""
    models = list(models)
    domains: Mapping[str, Domain] = {
        "image_size": Choice(*sorted({model.image_size for model in models})),
        "kept_depth": Choice(*sorted({model.kept_depth for model in models})),
        "augment": Choice("none", "flip", "warp", "standard", "strong", "strong_no_flip"),
        "augment_strength": Range(0.1, float(MAX_STRENGTH)),
        "colour_jitter": Range(0.0, float(MAX_STRENGTH)),
        "train_epochs": Range(1, sweep.epochs),
        "cooldown_epochs": Range(0, sweep.epochs),
        "unfreeze_from_epoch": Range(-1, sweep.epochs),
        "head_epoch": Choice(None, *range(sweep.epochs)),
        "batch_multiplier_epoch": Choice(None, *range(sweep.epochs)),
        "lr": Range(1e-6, 0.1, log=True),
        "layer_lr_decay": Range(0.5, 1.0),
        "label_smoothing": Range(0.0, 0.9),
        **dict.fromkeys(_COUNT_KEYS, Range(-1, 256)),
    }
    pins = sweep.full_space
    return pins.with_domains(**{key: domain for key, domain in domains.items() if not pins.has(key)})


def searched_keys(
    sweep: Sweep, models: Iterable[SizedModel], plan: Plan, more: Iterable[str] = ()
) -> tuple[str, ...]:
    """Return the keys that the views show for a trunk, or with `more` keys for a branch."""
    wanted = {*_KEYS_OF_TRUNKS, *sweep.full_space.tuned, *more}
    return tuple(
        key for key in searched_space(sweep, models).searched_keys(plan.effective_config) if key in wanted
    )
