"""Times whole sweeps, thawtune against the scripts in baseline.py, each as a process with empty caches.

    python benchmarks/sweeps.py FLOWERS [--work reference unfriendly resnet50] [--contestants ...]

FLOWERS holds the five class folders of TensorFlow's flower photos. The weights must be downloaded already.
Each line of output is JSON; `speedup` is how many times as fast thawtune is as that contestant.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import thawtune

COMMON = {"search": {"algorithm": "grid", "pruner": "none"}, "resources": {"cpus": 1, "gpus": 0}}
# For each: the training and validation images per class, and the sweep.
WORK = {
    "reference": (
        (200, 100),
        {
            "data": {"image_size": 64, "augment": "none"},
            "model": "resnet18.a1_in1k",
            "epochs": 9,
            "space": {
                "lr": 0.001,
                "unfreeze_from_epoch": [0, 4],
                "unfreeze_layer_step": [1, 2],
                "head_epoch": [None, 3, 6],
                "head_init": "random",
                "batch_multiplier": [1, 4],
            },
        },
    ),
    "unfriendly": (
        (200, 100),
        {
            "data": {"image_size": 64, "augment": "standard"},
            "model": "resnet18.a1_in1k",
            "epochs": 3,
            "space": {"unfreeze_from_epoch": -1, "lr": [n * 5e-4 for n in range(1, 9)]},
        },
    ),
    "resnet50": (
        (28, 12),
        {
            "data": {"image_size": 224, "augment": "flip"},
            "model": "resnet50.a1_in1k",
            "epochs": 6,
            "space": {"unfreeze_from_epoch": [0, 2], "unfreeze_layer_step": [1, 2], "unfreeze_layers_max": 4},
        },
    ),
}
THAWTUNE_OPTIONS = {
    "thawtune": [],
    "reuse": ["--reuse", "thawtune"],
    "shared-epochs-only": ["--set", "budgets.frozen_output=0"],
    "no-cache": ["--no-cache"],
}
CONTESTANTS = (*THAWTUNE_OPTIONS, "expert", "plain")


def write_work(flowers: Path, name: str, home: Path, shrink: int = 1, **changes: Any) -> None:
    counts, sweep = WORK[name]
    train, val = (count // shrink for count in counts)
    for folder in filter(Path.is_dir, flowers.iterdir()):
        files = sorted(folder.iterdir())
        for split, part in (("train", files[:train]), ("val", files[train : train + val])):
            (home / "data" / split / folder.name).mkdir(parents=True)
            for file in part:
                shutil.copy(file, home / "data" / split / folder.name)
    data = sweep["data"] | {"path": "data"} | changes.pop("data", {})
    sweep = COMMON | sweep | changes | {"data": data}
    (home / "sweep.yaml").write_text(json.dumps(sweep))


def race(home: Path, contestant: str, with_ray: bool = True) -> dict[str, Any]:
    is_ours = contestant in THAWTUNE_OPTIONS
    out = home / contestant
    script = str(Path(__file__).absolute().with_name("baseline.py"))
    command = [script, "sweep.yaml", contestant, *["--expert"] * (contestant == "expert")]
    command += ["--without-ray"] * (not with_ray)
    if contestant == "probe-script":
        command = [str(Path(script).with_name("probe_script.py")), "sweep.yaml"]
    elif is_ours and not with_ray:
        command = [str(Path(script).with_name("one_worker.py")), "sweep.yaml", contestant]
    elif is_ours:
        command = ["-m", "thawtune", "run", "sweep.yaml", "--out", contestant, *THAWTUNE_OPTIONS[contestant]]
    shutil.rmtree(home / "cache", ignore_errors=True)
    os.sync()  # nobody pays for another's writes
    environment = os.environ | {"THAWTUNE_CACHE": str(home / "cache")}
    began = time.perf_counter()
    process = subprocess.run(
        [sys.executable, *command], cwd=home, env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    if process.returncode:
        sys.exit(process.stdout + process.stderr)
    figures = {"seconds": round(seconds, 1)}
    figures["gigabytes"] = round(
        sum(file.stat().st_size for file in out.rglob("*") if file.is_file()) / 1e9, 2
    )
    if not is_ours:
        shutil.rmtree(out, ignore_errors=True)
        return figures | json.loads(process.stdout.splitlines()[-1])
    results = thawtune.load(out)
    epochs = [epoch for trial in results.trials for epoch in trial.history if not epoch.reused]
    by_blocks = defaultdict(list)
    for epoch in epochs:
        by_blocks[epoch.trainable_layers].append(epoch.seconds)
    return figures | {
        "accuracy": round(results.best_trial.best_value, 3),
        "epochs_trained": len(epochs),
        "epochs_recomputed": results.epochs_recomputed,
        "worker_seconds": round(sum(epoch.seconds for epoch in epochs)),
        # What the workers would have spent had no trial taken an epoch from another.
        "worker_seconds_unshared": round(sum(e.seconds for trial in results.trials for e in trial.history)),
        "median_epoch_by_blocks": {n: round(statistics.median(by_blocks[n]), 1) for n in sorted(by_blocks)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument(
        "--contestants", nargs="*", choices=CONTESTANTS[1:], default=["reuse", "expert", "plain"]
    )
    arguments = parser.parse_args()
    for name in arguments.work:
        with tempfile.TemporaryDirectory() as scratch:
            write_work(arguments.flowers, name, Path(scratch))
            ours = race(Path(scratch), "thawtune")
            print(json.dumps({"work": name, "contestant": "thawtune"} | ours), flush=True)
            for contestant in arguments.contestants:
                figures = race(Path(scratch), contestant)
                figures["speedup"] = round(figures["seconds"] / ours["seconds"], 3)
                print(json.dumps({"work": name, "contestant": contestant} | figures), flush=True)


if __name__ == "__main__":
    main()
