"""How long the smallest sweep takes as a whole process, beside importing the libraries that it uses.

    python benchmarks/start.py FLOWERS [--runs 5]

The sweep is two trials of one epoch, with ResNet-18 at 64 pixels on 60 images, from empty caches.
The two are run in turn, and the last line has their medians as JSON.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sweeps import race, write_work

IMPORTS = "import composer, timm, ray.tune, optuna"


def import_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
    return time.perf_counter() - began


def sweep_seconds(flowers: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        write_work(flowers, "reference", Path(scratch), shrink=25, epochs=1, space={"lr": [0.001, 0.003]})
        return race(Path(scratch), "thawtune")["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    import_seconds()  # which reads the libraries from the disk
    pairs = [(import_seconds(), sweep_seconds(arguments.flowers)) for _ in range(arguments.runs)]
    imports, sweep = map(statistics.median, zip(*pairs, strict=True))
    print(json.dumps({"imports": round(imports, 1), "sweep": sweep, "ratio": round(sweep / imports, 2)}))


if __name__ == "__main__":
    main()
