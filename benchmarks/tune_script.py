"""The search that a user of Ray Tune would write: its OptunaSearch and its ASHAScheduler. quality.py runs it.

    python benchmarks/tune_script.py IMAGES --out DIR --set search.time_budget=30m [--set KEY=VALUE ...]

It has the model and the space of thawtune's default search. Its trials are thawtune's too, with the caches
and the running average, so that only the search differs.
"""

import argparse

from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import thawtune
from thawtune.spaces.sweep_file import apply_overrides

EPOCHS = 27
SPACE = {
    "image_size": [64, 96, 144],
    "kept_depth": [0.75, 1],
    "unfreeze_layers_initial": {"min": 2, "max": 8},
    "unfreeze_from_epoch": EPOCHS,  # so that no further layer is unfrozen
    "batch_size": [16, 32],
    "lr": {"min": 0.0015, "max": 0.0075, "log": True},
    "augment": ["warp", "standard", "strong"],
    "augment_strength": {"min": 0.4, "max": 2.0, "log": True},
    "colour_jitter": {"min": 0.0, "max": 1.5},
    "label_smoothing": 0.1,
    "warmup_epochs": 1,
    "average_weights": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--out", required=True)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    values = {"data": arguments.images, "epochs": EPOCHS, "space": SPACE}
    values["search"] = {"trials": 1000, "baselines": False}
    sweep = thawtune.Sweep(**apply_overrides(values, arguments.set))
    scheduler = ASHAScheduler(max_t=EPOCHS, grace_period=3, reduction_factor=3)
    thawtune.run(sweep, arguments.out, searcher=OptunaSearch(seed=sweep.seed), scheduler=scheduler)


if __name__ == "__main__":
    main()
