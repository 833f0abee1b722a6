"""How the time and memory of solving a kernel head grow with the images, without the forward pass.

    python benchmarks/kernel_head.py [--images 750 3000 12000 48000]

The features are random, in the sizes of DINOv2-small's taps. Each count runs in a process of its own, on one
thread. Each line of output is JSON, with the time as a ratio to that of the first count.
"""

import argparse
import json
import resource
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.methods.probe.solver.examples import ClassExamples
from thawtune.trainables.methods.probe.solver.head_search import solve_kernel_head

CLASSES = 10
POOLINGS = ({"pooling": "token"}, {"pooling": "mean"}, {"pooling": "grid", "grid": 3})
TAPS = [Tap(module=str(block), positions=65, channels=384, **own) for block in range(8) for own in POOLINGS]


def measure(images: int) -> tuple[float, float]:
    """Return the seconds, and the process's peak memory in MB."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    labels = np.arange(images) % CLASSES
    centres = {tap: 2 * torch.randn(CLASSES, tap.size) / tap.size**0.5 for tap in TAPS}
    drawing = []

    def read(ids: np.ndarray, taps: Sequence[Tap]) -> tuple[np.ndarray, list[torch.Tensor]]:
        began = time.perf_counter()
        features = [centres[tap][labels[ids]] + torch.randn(len(ids), tap.size) for tap in taps]
        drawing.append(time.perf_counter() - began)
        return ids, features

    began = time.perf_counter()
    solve_kernel_head(read, TAPS, ClassExamples(labels, [""] * images, torch.ones(CLASSES)))
    seconds = time.perf_counter() - began - sum(drawing)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", nargs="+", type=int, default=[750, 3000, 12000, 48000])
    first = None
    for images in parser.parse_args().images:
        with ProcessPoolExecutor(1) as pool:
            seconds, megabytes = pool.submit(measure, images).result()
        first = first or seconds
        figures = {
            "seconds": round(seconds, 1),
            "ratio": round(seconds / first, 1),
            "peak_mb": round(megabytes),
        }
        print(json.dumps({"images": images} | figures), flush=True)


if __name__ == "__main__":
    main()
