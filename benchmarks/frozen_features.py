"""How fast a probe reads frozen features, against a script with transformers and a DataLoader in fp32.

    python benchmarks/frozen_features.py FLOWERS [--images 3000] [--size 112]

Both run DINOv2-small on all cores, from the files to the features of its last layer. thawtune's times include
the set-up of its engine. `judged` is the path of the images that score a head, and `streamed` that of the
images beyond a kernel head's landmarks. The last line is JSON.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from thawtune import api
from thawtune.search.setup.preparation import prepare
from thawtune.spaces.config import TrialConfig
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.probe.feature_reader import split_reader

MODEL = "facebook/dinov2-small"
CORES = len(os.sched_getaffinity(0))


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@torch.no_grad()
def script_seconds(flowers: Path, count: int, size: int) -> float:
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    steps = [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size), transforms.ToTensor()]
    steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    images = Subset(datasets.ImageFolder(flowers, transforms.Compose(steps)), range(count))
    loader = DataLoader(images, 32, num_workers=1)
    return seconds_of(lambda: [model(batch).pooler_output for batch, _ in loader])


def our_seconds(flowers: Path, count: int, size: int, scratch: str) -> dict[str, float]:
    data = {"path": flowers, "image_size": size, "val_fraction": 0.05, "group_field": "none"}
    prepared = prepare(*api.resolve({"data": data, "model": MODEL, "space": {"probe": "kernel"}}))
    folder = Folder(f"{scratch}/run")
    prepared.store_inputs(folder)
    context = WorkerContext(prepared.job("benchmark", folder, Allocation(CORES, 0, None, 1)))
    context.numerics.tune_process()
    config = prepared.sweep.full_space.typical(1)
    network = context.new_network(context.job.model_info(config), TrialConfig.of(config)).eval()
    reader = split_reader(context, config, prepared.sweep.input_spec(config), "train", network, None)
    assert reader.reader.table is None, "Give over 3,200 images, or they would be decoded beforehand."
    ids = np.arange(count)
    return {
        "judged": seconds_of(lambda: reader.read(ids, [])),
        "streamed": seconds_of(lambda: list(reader.stream(ids, []))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--size", type=int, default=112)
    arguments = parser.parse_args()
    work = (arguments.flowers, arguments.images, arguments.size)
    script = script_seconds(*work)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["THAWTUNE_CACHE"] = f"{scratch}/cache"
        speedups = {path: round(script / seconds, 2) for path, seconds in our_seconds(*work, scratch).items()}
    print(json.dumps({"script_images_a_second": round(arguments.images / script, 1), "speedup": speedups}))
