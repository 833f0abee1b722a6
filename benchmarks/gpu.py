"""Times ResNet-50 at 224 pixels on one GPU, thawtune against an expert's script: a probe, a deep recipe
and the reference grid.

    python benchmarks/gpu.py [FLOWERS] [--work ...] [--random-weights] [--without-ray] [--rehearse]

Without FLOWERS it makes up photos of their size, and with --random-weights it downloads nothing; the work is
the same. --without-ray runs each side's trials one after another in one process, so none share the GPU.
--rehearse only checks this script, on a CPU and with very little work.
Each line of output is JSON; `speedup` is how many times as fast thawtune is. For the grid, the target is 5.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sweeps import race, write_work

from thawtune.trainables.backend.cuda_build import best_device

DEEP = {"lr": 0.0025, "unfreeze_layers_initial": 13, "unfreeze_layers_max": 13}
# What each changes of the reference sweep, and its rival.
WORK = {
    "probe": ({"epochs": 1, "space": {"probe": "kernel"}}, "probe-script"),
    "deep recipe": ({"epochs": 18, "space": DEEP, "data": {"augment": "strong"}}, "expert"),
    "grid": ({}, "expert"),
}
REHEARSED_GRID = {"head_epoch": [None, 1], "batch_multiplier": 2}


def settings_of(work: str, rehearses: bool) -> dict[str, Any]:
    changes = WORK[work][0]
    settings = changes | {"data": changes.get("data", {}) | {"image_size": 32 if rehearses else 224}}
    if not rehearses:
        return settings | {"model": "resnet50.a1_in1k", "resources": {}}
    epochs = min(2, changes.get("epochs", 2))
    return {"space": REHEARSED_GRID} | settings | {"model": "resnet10t", "epochs": epochs}


def made_up_photos(root: Path, per_class: int) -> Path:
    rng = np.random.default_rng(0)
    for label in range(5):
        (root / str(label)).mkdir(parents=True)
        for index in range(per_class):
            coarse = rng.integers(20 * label, 175 + 20 * label, (32, 43, 3), np.uint8)
            Image.fromarray(coarse).resize((171, 128)).save(root / str(label) / f"{index:03}.jpg", quality=90)
    return root


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flowers", type=Path, nargs="?")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    for switch in ("--random-weights", "--without-ray", "--rehearse"):
        parser.add_argument(switch, action="store_true")
    arguments = parser.parse_args()
    if not arguments.rehearse and best_device() == "cpu":
        sys.exit("PyTorch finds no CUDA device here.")
    card = "none" if arguments.rehearse else torch.cuda.get_device_name()
    print(json.dumps({"card": card, "torch": torch.__version__, "cpus": len(os.sched_getaffinity(0))}))
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    shrink = 50 if arguments.rehearse else 1
    weights = "none" if arguments.random_weights or arguments.rehearse else "pretrained"
    with tempfile.TemporaryDirectory() as scratch:
        photos = arguments.flowers or made_up_photos(Path(scratch, "photos"), 300 // shrink)
        for work in arguments.work:
            rival = WORK[work][1]
            home = Path(scratch, work)
            write_work(
                photos, "reference", home, shrink, weights=weights, **settings_of(work, arguments.rehearse)
            )
            ours = race(home, "thawtune", not arguments.without_ray)
            print(json.dumps({"work": work, "contestant": "thawtune"} | ours), flush=True)
            theirs = race(home, rival, not arguments.without_ray)
            theirs["speedup"] = round(theirs["seconds"] / ours["seconds"], 2)
            print(json.dumps({"work": work, "contestant": rival} | theirs), flush=True)


if __name__ == "__main__":
    main()
