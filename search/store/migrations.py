"""Brings the records of earlier releases up to the current format, as they are read.

The rest of the code sees only the current format. The files change only when a resume writes them again.
"""

from collections.abc import Collection
from typing import Any, TypeVar

from thawtune.search.store.records import Record, Refit, Summary, SweepRecord, Trial
from thawtune.spaces.config import DEFAULTS, KERNEL_HEAD_KEYS, LEGACY_PREFIX, OPTIONAL_KEYS
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.trainables.io.formats import VERSIONS

Values = dict[str, Any]
_WITH_PROBLEMS = 3  # the first format whose sweeps have a problem and a list of models
_WITH_SEEDS = 4  # the first format in which a trial may have its own seed
_KEYS_OF_FORMAT_4 = (
    *("trial_seed", "kept_depth", "augment_strength", "flips", "colour_jitter"),
    *("cooldown_epochs", "average_weights"),
)
_KEYS_OF_FORMAT_3 = ("fit", "start_solved", *KERNEL_HEAD_KEYS)
_FORMER_CANDIDATE = "convnext_small.fb_in22k"

R = TypeVar("R", bound=Record)


def parse_record(kind: type[R], values: Values) -> R:
    """Return the record that was stored as these values, by this or an earlier release."""
    if kind is SweepRecord:
        values = _migrated_sweep(values)
    elif kind is Trial:
        values = _migrated_trial(values)
    elif kind is Refit:
        values = _migrated_refit(values)
    elif kind is Summary:
        values = _migrated_summary(values)
    return kind.model_validate(values)


def _migrated_sweep(record: Values) -> Values:
    if record["format"] >= _WITH_SEEDS:
        return record
    sweep = _without_shadowing_keys(record["sweep"])
    if record["format"] >= _WITH_PROBLEMS:
        return record | {"format": VERSIONS["record"], "sweep": sweep}
    sweep = _migrated_settings(sweep)
    if sweep["search"]["algorithm"] == "fit":
        sweep = _without_former_candidate(sweep, {info["name"] for info in record["models"].values()})
    default_size = sweep["data"]["image_size"]
    version = DataVersion.V1 if record.get("is_literal", True) else DataVersion.V2
    return record | {
        "format": VERSIONS["record"],
        "sweep": sweep,
        "problem": {"task": "multiclass", "classes": record["classes"]},
        "models": [_migrated_model(key, info, default_size) for key, info in record["models"].items()],
        "rules": version,
        "decoding_rules": version,
    }


def _migrated_trial(trial: Values) -> Values:
    if trial["format"] >= _WITH_SEEDS:
        return trial
    custom = {  # the optional keys that were not yet built in
        1: OPTIONAL_KEYS,
        2: (*trial.get("own_keys", ()), *_KEYS_OF_FORMAT_3, *_KEYS_OF_FORMAT_4),
        3: _KEYS_OF_FORMAT_4,
    }[trial["format"]]
    role = "searched" if trial.get("recipe") is None else "recipe"
    return trial | {
        "format": VERSIONS["record"],
        "role": trial.get("role", role),
        "config": _with_legacy_names(trial["config"], custom),
        "drawn": _with_legacy_names(trial["drawn"], custom),
        "tuned": [_legacy_name(key, custom) for key in trial["tuned"]],
    }


def _migrated_refit(refit: Values) -> Values:
    if "teams" not in refit:
        return refit
    return refit | {"format": VERSIONS["record"], "ddp_scale": refit["teams"]}


def _migrated_summary(summary: Values) -> Values:
    return summary | {"trials": [_migrated_trial(trial) for trial in summary["trials"]]}


def _without_shadowing_keys(sweep: Values) -> Values:
    space = dict(sweep["space"])
    search = dict(sweep["search"])
    shadowing = [key for key in space.get("custom", {}) if key in OPTIONAL_KEYS]
    if shadowing:
        space["custom"] = _with_legacy_names(space["custom"], shadowing)
        search["start_with"] = [_with_legacy_names(c, shadowing) for c in search.get("start_with", ())]
    return sweep | {"space": space, "search": search}


def _migrated_settings(sweep: Values) -> Values:
    space = dict(sweep["space"])
    resources = dict(sweep["resources"])
    if sweep["search"]["algorithm"] != "fit":
        space.setdefault("lr", DEFAULTS["lr"])  # a rate that was left out was not suited to the model
    if isinstance(resources.get("gpus"), int | float):
        resources["gpus"] = min(resources["gpus"], 1)  # more than one GPU for a worker counted as one
    return sweep | {"space": space, "resources": resources}


def _without_former_candidate(sweep: Values, examined: Collection[str]) -> Values:
    """Take a model that is no longer a candidate off a fit's list. A resume would treat it as asked for."""
    if isinstance(sweep["model"], str) or _FORMER_CANDIDATE in examined:
        return sweep
    return sweep | {"model": [name for name in sweep["model"] if name != _FORMER_CANDIDATE]}


def _migrated_model(key: str, info: Values, default_size: int) -> Values:
    """Migrate a model's entry. Its key was the name, followed by "@" and the size if the space set one."""
    size = default_size if key == info["name"] else int(key.rpartition("@")[2])
    return info | {"image_size": size, "resize": info.get("framing", CENTRE_SQUARE)}


def _legacy_name(key: str, custom: Collection[str]) -> str:
    return LEGACY_PREFIX + key if key in custom else key


def _with_legacy_names(values: Values, custom: Collection[str]) -> Values:
    """Rename the user's own keys whose names are now built in."""
    return {_legacy_name(key, custom): value for key, value in values.items()}
