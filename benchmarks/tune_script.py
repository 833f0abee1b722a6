"""The search that a user of Ray Tune would write: its OptunaSearch and its ASHAScheduler. quality.py runs it.

    python benchmarks/tune_script.py IMAGES --out DIR --set search.time_budget=30m [--set KEY=VALUE ...]

It has the model and the space of thawtune's default search. Its trials are thawtune's too, with the caches
and the running average, so that only the search differs.
"""

import argparse
from pathlib import Path

from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import thawtune
from thawtune.spaces.sweep_file import apply_overrides

IMAGES_OF_A_TRIAL = 54_000  # that a trial sees if it is not pruned
SPACE = {
    "image_size": [64, 96, 144],
    "kept_depth": [0.75, 1],
    "unfreeze_layers_initial": {"min": 2, "max": 8},
    "batch_size": [16, 32],
    "lr": {"min": 0.0015, "max": 0.0225, "log": True},
    "augment": ["warp", "standard", "strong"],
    "augment_strength": {"min": 0.4, "max": 2.0, "log": True},
    "colour_jitter": {"min": 0.0, "max": 1.5},
    "label_smoothing": {"min": 0.0, "max": 0.4},
    "warmup_epochs": 1,
    "average_weights": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--out", required=True)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    epochs = round(IMAGES_OF_A_TRIAL / len(list(Path(arguments.images).glob("train/*/*"))))
    space = SPACE | {"unfreeze_from_epoch": epochs}  # so that no further layer is unfrozen
    values = {"data": arguments.images, "epochs": epochs, "space": space}
    values["search"] = {"trials": 1000, "baselines": False}
    sweep = thawtune.Sweep(**apply_overrides(values, arguments.set))
    scheduler = ASHAScheduler(max_t=epochs, grace_period=max(1, epochs // 9), reduction_factor=3)
    thawtune.run(sweep, arguments.out, searcher=OptunaSearch(seed=sweep.seed), scheduler=scheduler)


if __name__ == "__main__":
    main()
