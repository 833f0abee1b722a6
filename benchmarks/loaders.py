"""Images a second through each loader into a Composer Trainer with the no-op model, at `augment: standard`.

    python benchmarks/loaders.py IMAGES [--image-size 64]

IMAGES holds class folders. Every loader has all of this machine's cores. The baseline is torchvision's
ImageFolder with a DataLoader, at the number of workers that is fastest. The last line is JSON.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
import time

import torch
from composer import Trainer
from composer.models import ComposerClassifier
from torch.utils.data import DataLoader
from torchvision import datasets, models
from torchvision import transforms as t

from thawtune import Data, NoOpModel, Resources, Sweep, cli
from thawtune.search.diagnostics.throughput import images_per_second, profiling_job

CORES = len(os.sched_getaffinity(0))
SECONDS = 4


def image_folder(images: str, size: int, workers: int) -> float:
    steps = [
        t.RandomResizedCrop(size, scale=(0.35, 1)),
        t.RandomHorizontalFlip(),
        t.ToTensor(),
        t.Normalize(0.45, 0.22),
    ]
    data = datasets.ImageFolder(images, t.Compose(steps))
    model = ComposerClassifier(models.resnet18(num_classes=len(data.classes)), len(data.classes))
    vars(model)["get_metrics"] = lambda is_train: {}  # as in a trial, which has no training metrics
    trainer = Trainer(
        model=model,
        optimizers=torch.optim.AdamW(model.parameters()),
        train_dataloader=DataLoader(
            data, 32, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        ),
        algorithms=[NoOpModel()],
        spin_dataloaders=False,
        progress_bar=False,
    )
    torch.set_num_threads(1)  # the fastest for it: the workers have the cores
    trainer.fit(duration="1ep")
    began = time.perf_counter()
    seen = 0
    while time.perf_counter() - began < SECONDS:
        trainer.fit(duration="1ep")
        seen += len(data)
    return seen / (time.perf_counter() - began)


def ours(images: str, size: int) -> float:
    data = Data(path=images, image_size=size, augment="standard")
    with tempfile.TemporaryDirectory() as scratch:
        job, config = profiling_job(
            Sweep(data=data, weights="none", resources=Resources(cpus=CORES, gpus=0)), ".", scratch
        )
        return images_per_second(job, config, loader=True, model=False, seconds=SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--image-size", type=int, default=64)
    arguments = parser.parse_args()
    images = os.path.abspath(arguments.images)
    size = arguments.image_size
    rates = {"image_folder": max(image_folder(images, size, workers) for workers in {0, CORES - 1, CORES})}
    rates["default"] = ours(images, size)
    data = json.dumps({"path": images, "image_size": size, "augment": "standard"})
    for kind in ("webdataset", "ffcv"):
        with tempfile.TemporaryDirectory() as pack, contextlib.redirect_stdout(io.StringIO()):
            assert not cli.main(["pack", images, "--to", pack, "--format", kind, "--set", f"data={data}"])
            rates[kind] = ours(pack, size)
    baseline = rates["image_folder"]
    print(
        json.dumps(
            {name: {"rate": round(rate), "ratio": round(rate / baseline, 2)} for name, rate in rates.items()}
        )
    )


if __name__ == "__main__":
    main()
