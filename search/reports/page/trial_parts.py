"""What the page knows of each trial."""

import itertools
import math
from typing import Any

from thawtune.search.store.records import Epoch, SweepRecord, Trial
from thawtune.spaces.plan import compile_plan
from thawtune.trainables.models.info import ModelInfo


def backbone_id(info: ModelInfo) -> str:
    return f"{info.name}@{info.image_size}x{info.kept_depth:g}"


def score(value: float | None) -> float | None:
    """Rounded here, since JavaScript rounds a half such as 25/32 otherwise than the commands print it."""
    return round(value, 4) if value is not None and math.isfinite(value) else None


def _epoch(epoch: Epoch) -> dict[str, Any]:
    return {
        "metrics": {name: score(value) for name, value in epoch.metrics.items()},
        "train_loss": score(epoch.train_loss),
        "lr": float(f"{epoch.lr:.3g}"),
        "layers": epoch.trainable_layers,
        "batch": epoch.batch_size,
        "head": epoch.head,
        "speed": score(epoch.images_per_second),
        "seconds": round(epoch.seconds, 2),
        "reused": epoch.reused,
    }


def _spans(units: list[str], trainable: tuple[str, ...]) -> list[tuple[int, int]]:
    """Return the first and the last place of each run of trainable units."""
    names = set(trainable)
    runs = itertools.groupby(range(len(units)), lambda place: units[place] in names)
    return [(places[0], places[-1]) for places in (list(run) for trains, run in runs if trains)]


def trial_parts(trial: Trial, record: SweepRecord, epochs: int) -> dict[str, Any]:
    """Return the trial's own part, and the names of its layers, which trials share."""
    config = trial.full_config
    info = record.model_info(config)
    layers = info.layers
    plan = compile_plan(config, epochs, layers)
    units = list(layers.units(config.unit))
    units_name = f"units/{backbone_id(info)}/{config.unit}"
    ran = zip(trial.history, plan.trainable, strict=False)  # the plan may go on where the trial did not
    shown = {"trial", "role", "recipe", "status", "reason", "traceback", "config", "branch"}
    own = trial.model_dump(include=shown)
    own |= {
        "name": trial.name,
        "tuned": trial.tuned,
        "best": score(trial.best_value),
        "best_epoch": trial.best_epoch,
        "seconds": round(trial.seconds, 2),
        "length": len(plan.stages),
        "test": {name: score(value) for name, value in trial.test.items()},
        "head_mode": trial.drawn["head_mode"],
        "backbone": backbone_id(info),
        "units": units_name,
        "history": [_epoch(epoch) | {"trains": _spans(units, trainable)} for epoch, trainable in ran],
    }
    return {f"trial/{trial.trial}": own, units_name: units}
