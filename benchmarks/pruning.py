"""Replays thawtune's scheduler and Ray's stock ASHA over recorded learning curves.

    python benchmarks/pruning.py CURVES.json

Each search draws 32 schedules and runs them one after another. Regret is the points of accuracy below the
best of the 32. Cost is the time spent, with shared epochs counted once, over that of training each in full.
The last line is JSON. record_curves.py writes such a table.
"""

import argparse
import json
import random
import statistics
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from thawtune import Pruner

Curve = list[dict[str, Any]]  # the recorded epochs, each with a `key` that is equal where trials share it
STAGE = ("trainable_blocks", "new_head", "batch_size")


def read_curves(path: Path) -> list[Curve]:
    curves = []
    for trial in json.loads(path.read_text()):
        stages: tuple[Any, ...] = (trial["config"]["lr"],)
        curves.append([])
        for epoch in trial["epochs"]:
            stages += tuple(epoch[name] for name in STAGE)
            curves[-1].append(epoch | {"key": stages})
    return curves


def search(scheduler: TrialScheduler, curves: list[Curve]) -> tuple[float, float]:
    best = 0.0
    paid = {}
    for number, curve in enumerate(curves):
        trial: Any = SimpleNamespace(trial_id=str(number))
        scheduler.on_trial_add(None, trial)
        for count, epoch in enumerate(curve, 1):
            best = max(best, epoch["accuracy"])
            paid.setdefault(epoch["key"], epoch["cpu_seconds"])
            result = {
                "training_iteration": count,
                "val_accuracy": epoch["accuracy"],
                "val_loss": epoch["loss"],
                "trainable_layers": epoch["trainable_blocks"],
            }
            if scheduler.on_trial_result(None, trial, result) == TrialScheduler.STOP:
                break
    in_full = sum(epoch["cpu_seconds"] for curve in curves for epoch in curve)
    possible = max(epoch["accuracy"] for curve in curves for epoch in curve)
    return 100 * (possible - best), sum(paid.values()) / in_full


def replay(make: Callable[[], TrialScheduler], curves: list[Curve], seeds: int) -> dict[str, float]:
    draws = (random.Random(seed).sample(curves, min(32, len(curves))) for seed in range(seeds))
    regrets, costs = zip(*(search(make(), drawn) for drawn in draws), strict=True)
    return {"regret": round(statistics.mean(regrets), 3), "cost": round(statistics.mean(costs), 3)}


def stock(epochs: int) -> TrialScheduler:
    return ASHAScheduler(metric="val_accuracy", mode="max", max_t=epochs, grace_period=1, reduction_factor=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("curves", type=Path)
    parser.add_argument("--seeds", type=int, default=400)
    arguments = parser.parse_args()
    curves = read_curves(arguments.curves)
    epochs = len(curves[0])
    print(f"{len(curves)} curves of {epochs} epochs, {arguments.seeds} searches")
    makers = {"ours": lambda: Pruner(epochs), "stock": lambda: stock(epochs)}
    print(json.dumps({name: replay(make, curves, arguments.seeds) for name, make in makers.items()}))


if __name__ == "__main__":
    main()
