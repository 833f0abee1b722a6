"""Our convolutions against PyTorch's on one core: a training step on 32 images with all layers trainable.

    python benchmarks/convolutions.py [--models resnet18 resnet50] [--sizes 32 64 128 224]

Each line is JSON; `speedup` is how many times as fast the step is with ours.
"""

import argparse
import functools
import json
import time

import timm

from thawtune.trainables.backend.numerics import Numerics, gains_by_bf16, make_channels_last
from thawtune.trainables.models.forward_trace import example_images

SECONDS = 2.0


def step_seconds(model, images, numerics: Numerics) -> float:
    began = time.perf_counter()
    model.zero_grad()
    with numerics.autocast():
        loss = model(images).sum()
    loss.backward()
    return time.perf_counter() - began


def speedup(name: str, size: int, precision: str) -> float:
    make_channels_last(model := timm.create_model(name, num_classes=5))
    step = functools.partial(step_seconds, model, example_images(32, size))
    pairs = []
    while len(pairs) < 2 or sum(map(sum, pairs[1:])) < SECONDS:
        pairs.append([step(Numerics("cpu", precision, 1, own)) for own in (False, True)])
    theirs, ours = map(min, zip(*pairs, strict=True))
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["resnet18", "resnet50"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[32, 64, 128, 224])
    arguments = parser.parse_args()
    Numerics("cpu", "fp32", 1).tune_process()
    for name in arguments.models:
        for precision in ("fp32", "bf16") if gains_by_bf16("cpu") else ("fp32",):
            found = {size: round(speedup(name, size, precision), 2) for size in arguments.sizes}
            print(json.dumps({"model": name, "precision": precision, "speedup": found}), flush=True)


if __name__ == "__main__":
    main()
