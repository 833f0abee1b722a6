"""Fits on many files, each from empty caches.

    python benchmarks/large_data.py FOLDER_WITH_THE_IDX_FILES WORK [--parts start budget accuracy]

The images are Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; MIT licence), from Debian's
dataset-fashion-mnist. They are written to WORK, and kept there.
Past 60,000 they repeat, as files that differ in their last bytes.

start     Seconds to the first trial and the driver's peak memory, on 900, 100,000 and 1,000,000 files.
          `ratio` is that time over the sum of a bare os.scandir walk and the start of the small fit.
budget    A fit of two minutes on 200,000 files: its time over the budget, and what it leaves on the disk.
accuracy  Fits of six minutes on all 60,000 images and on 900, scored on the first 3,000 test images.

Each line of output is JSON.
"""

import argparse
import gzip
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import thawtune

COMMAND = [sys.executable, "-m", "thawtune"]
SMALL = 900
TEST_IMAGES = 3000


def write_images(source: Path, work: Path, count: int, kind: str = "train") -> Path:
    folder = work / f"{kind}-{count}"
    if folder.exists():
        return folder

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((source / f"{kind}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    labels = read("labels-idx1", 8)
    files = []
    for pixels in read("images-idx3", 16).reshape(-1, 28, 28)[:count]:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG")
        files.append(file.getvalue())
    partial = Path(tempfile.mkdtemp(dir=work))
    for label in set(labels):
        (partial / f"c{label}").mkdir()
    for index in range(count):
        repeat, place = divmod(index, len(files))
        (partial / f"c{labels[place]}" / f"{index:07}.png").write_bytes(files[place] + b" " * repeat)
    return partial.rename(folder)


def walk_seconds(folder: Path) -> float:
    began = time.perf_counter()
    for subfolder in os.scandir(folder):
        for _ in os.scandir(subfolder):
            pass
    return time.perf_counter() - began


def gigabytes(folder: Path) -> float:
    return round(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9, 2)


def peak_memory(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9 if "VmHWM:" in status else 0.0


def fit(images: Path, scratch: Path, seconds: int, only_the_start: bool = False) -> dict[str, float]:
    """With `only_the_start`, the fit is stopped once it has examined all its candidates."""
    run = scratch / "run"
    command = [*COMMAND, "fit", images, "--out", run, "--time-budget", f"{seconds}s"]
    environment = os.environ | {"THAWTUNE_CACHE": str(scratch / "cache")}
    began = time.perf_counter()
    figures = {"driver_gigabytes": 0.0}
    with open(scratch / "log", "w") as log:
        process = psutil.Popen(command, env=environment, stdout=log, stderr=log)
    while process.poll() is None:
        figures["driver_gigabytes"] = round(max(figures["driver_gigabytes"], peak_memory(process)), 2)
        if "first_trial_seconds" not in figures and (run / "trials/00000.json").exists():
            figures["first_trial_seconds"] = round(time.perf_counter() - began, 1)
        if only_the_start and "The candidates are" in (scratch / "log").read_text():
            process.terminate()
            process.wait()
            return figures
        time.sleep(0.1)
    if process.returncode:
        sys.exit((scratch / "log").read_text())
    print((scratch / "log").read_text(), file=sys.stderr)
    figures["seconds"] = round(time.perf_counter() - began, 1)
    refit = thawtune.load(run).refit
    figures["refit_images"] = refit.images if refit else 0
    return figures | {"cache_gigabytes": gigabytes(scratch / "cache"), "run_gigabytes": gigabytes(run)}


def start(source: Path, work: Path) -> None:
    small = None
    for count in (SMALL, 100_000, 1_000_000):
        images = write_images(source, work, count)
        walk = min(walk_seconds(images) for _ in range(2))
        with tempfile.TemporaryDirectory() as scratch:
            figures = fit(images, Path(scratch), 120, only_the_start=True)
        small = small or figures["first_trial_seconds"]
        ratio = round(figures["first_trial_seconds"] / (walk + small), 2)
        print(
            json.dumps({"files": count, "walk_seconds": round(walk, 2), **figures, "ratio": ratio}),
            flush=True,
        )


def budget(source: Path, work: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        figures = fit(write_images(source, work, 200_000), Path(scratch), 120)
    print(json.dumps({"files": 200_000, **figures, "ratio": round(figures["seconds"] / 120, 2)}), flush=True)


def accuracy(source: Path, work: Path) -> None:
    test = write_images(source, work, TEST_IMAGES, "t10k")
    for count in (60_000, SMALL):
        with tempfile.TemporaryDirectory() as scratch:
            figures = fit(write_images(source, work, count), Path(scratch), 360)
            subprocess.check_output([*COMMAND, "export", f"{scratch}/run", "--to", f"{scratch}/model"])
            scores = json.loads(
                subprocess.check_output([*COMMAND, "evaluate", f"{scratch}/model", test, "--json"])
            )
        print(
            json.dumps({"files": count, **figures, "test_accuracy": round(scores["accuracy"], 4)}), flush=True
        )


if __name__ == "__main__":
    parts = {"start": start, "budget": budget, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    for name in arguments.parts:
        parts[name](arguments.source, arguments.work)
