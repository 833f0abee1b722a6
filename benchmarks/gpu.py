"""Times the reference grid with ResNet-50 at 224 pixels on one GPU: thawtune against the expert's script.

    python benchmarks/gpu.py [FLOWERS] [--random-weights] [--without-ray] [--rehearse]

Without FLOWERS it makes up photos of their size, and with --random-weights it downloads nothing; the work is
the same. --without-ray runs each side's trials one after another in one process, so none share the GPU.
--rehearse only checks this script, on a CPU and with very little work.
Each line of output is JSON; `speedup` is how many times as fast thawtune is. The target is 5.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sweeps import race, write_work

from thawtune.trainables.backend.cuda_build import best_device

WORK = {"model": "resnet50.a1_in1k", "data": {"image_size": 224}, "resources": {}}
REHEARSAL = {
    "model": "resnet10t",
    "data": {"image_size": 32},
    "epochs": 2,
    "space": {"head_epoch": [None, 1], "batch_multiplier": 2},
}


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
    for switch in ("--random-weights", "--without-ray", "--rehearse"):
        parser.add_argument(switch, action="store_true")
    arguments = parser.parse_args()
    if not arguments.rehearse and best_device() == "cpu":
        sys.exit("PyTorch finds no CUDA device here.")
    card = "none" if arguments.rehearse else torch.cuda.get_device_name()
    print(json.dumps({"card": card, "torch": torch.__version__, "cpus": len(os.sched_getaffinity(0))}))
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    changes, shrink = (REHEARSAL, 50) if arguments.rehearse else (WORK, 1)
    weights = "none" if arguments.random_weights or arguments.rehearse else "pretrained"
    with tempfile.TemporaryDirectory() as scratch:
        photos = arguments.flowers or made_up_photos(Path(scratch, "photos"), 300 // shrink)
        write_work(photos, "reference", Path(scratch), shrink, weights=weights, **changes)
        ours = race(Path(scratch), "thawtune", not arguments.without_ray)
        print(json.dumps({"contestant": "thawtune"} | ours), flush=True)
        rival = race(Path(scratch), "expert", not arguments.without_ray)
    print(
        json.dumps({"contestant": "expert", **rival, "speedup": round(rival["seconds"] / ours["seconds"], 2)})
    )


if __name__ == "__main__":
    main()
