"""How the frozen-output cache grows from the reference sweep's data to ten times as much.

    python benchmarks/frozen.py IMAGES [--budget 500MB]

One trial of ResNet-18 at 64 pixels unfreezes up to 3 blocks in 3 epochs, on 1,500 and on 15,000 distinct
copies of the photos in IMAGES. `private_megabytes` is the worker's peak memory without mapped files.
The last line is JSON.
"""

import argparse
import itertools
import json
import os
import tempfile
import threading
from pathlib import Path

from scale import actors

import thawtune


def measure(photos: list[bytes], count: int, budget: str) -> dict[str, float]:
    peaks = [0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            peaks.extend(memory.rss - memory.shared for memory in actors())

    with tempfile.TemporaryDirectory() as scratch:
        for index, content in zip(range(count), itertools.cycle(photos)):
            path = Path(scratch, "data", str(index % 5), f"{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content + str(index).encode())
        os.environ["THAWTUNE_CACHE"] = f"{scratch}/cache"
        sweep = thawtune.Sweep(
            data=thawtune.Data(path=f"{scratch}/data", image_size=64, augment="none", val_fraction=1 / 3),
            epochs=3,
            space=thawtune.Space(),
            search=thawtune.Search(algorithm="grid"),
            budgets=thawtune.Budgets(frozen_output=budget),
        )
        threading.Thread(target=watch, daemon=True).start()
        (trial,) = thawtune.run(sweep, f"{scratch}/run", quiet=True).trials
        done.set()
        cached = sum(path.stat().st_size for path in Path(scratch).glob("cache/*/frozen-*"))
    sizes = {"cached_megabytes": round(cached / 1e6), "private_megabytes": round(max(peaks) / 1e6)}
    return {"seconds": round(trial.seconds, 1)} | sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--budget", default="500MB")
    arguments = parser.parse_args()
    contents = [path.read_bytes() for path in sorted(arguments.images.rglob("*.jpg"))]
    small, large = (measure(contents, count, arguments.budget) for count in (1500, 15_000))
    print(
        json.dumps(
            {"1500": small, "15000": large, "ratio": {k: round(large[k] / small[k], 1) for k in small}}
        )
    )
