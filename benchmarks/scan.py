"""Time and peak memory of scanning 10,000 and 100,000 images: listing, hashing, splitting and decoding.

    python benchmarks/scan.py IMAGES

The folders are filled with distinct copies of the photos in IMAGES. The last line is JSON.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCAN = """
import json, resource, sys, time
from thawtune import Data
from thawtune.trainables.data.catalog import build_catalog
from thawtune.trainables.data.sources.lister import list_data

data, began = Data(path=sys.argv[1], image_size=64), time.perf_counter()
build_catalog(list_data(data), data, 0)
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
print(json.dumps({"seconds": round(time.perf_counter() - began, 1), "peak_megabytes": megabytes}))
"""


def measure(photos: list[bytes], count: int) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        for index, content in zip(range(count), itertools.cycle(photos)):
            path = Path(scratch, "data", str(index % 100), f"{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content + str(index).encode())
        command = [sys.executable, "-c", SCAN, f"{scratch}/data"]
        environment = {"THAWTUNE_CACHE": f"{scratch}/cache"}
        return {
            name: json.loads(subprocess.check_output(command, env=os.environ | environment))
            for name in ("first", "again")
        }


if __name__ == "__main__":
    contents = [path.read_bytes() for path in sorted(Path(sys.argv[1]).rglob("*.jpg"))]
    small, large = (measure(contents, count) for count in (10_000, 100_000))
    ratios = {
        run: {key: round(large[run][key] / value, 1) for key, value in small[run].items()} for run in small
    }
    print(json.dumps({"10000": small, "100000": large, "ratio": ratios}))
