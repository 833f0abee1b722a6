"""How well one driver feeds many workers, with trials that only sleep; and whether real workers stay flat.

    python benchmarks/scale.py sleep [--workers 32] [--trials 200] [--epochs 3] [--epoch-seconds 5]
    python benchmarks/scale.py real [--trials 500]

`sleep` runs the real driver, Optuna, Tune and Ray on logical CPUs. `busy` is the share of the workers' time
spent in epochs, from when all have started until the last trial starts. The last line is JSON.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import tempfile
import threading
import time
import uuid
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import ray

import thawtune
from thawtune.trainables.cluster import ray_start
from thawtune.trainables.messages.job import Report
from thawtune.trainables.runtime import trainable

UNTRAINED = {
    "train_loss": None,
    "images_per_second": None,
    "precision": "fp32",
    "reshaped": False,
    "lr": 0,
    "trainable_layers": 4,
    "batch_size": 32,
    "head": False,
}


def sweep(trials: int, epochs: int) -> thawtune.Sweep:
    rng = np.random.default_rng(0)
    images = [(rng.integers(256, size=(32, 32, 3), dtype=np.uint8), index % 2) for index in range(80)]
    return thawtune.Sweep(
        data=thawtune.Data(dataset=images, image_size=32),
        model="test_resnet",
        weights="none",
        epochs=epochs,
        search=thawtune.Search(trials=trials, pruner="none", baselines=False),
        resources=thawtune.Resources(cpus=1, gpus=0),
    )


def sleeping(seconds: float) -> type[trainable.ScheduleTrainable]:
    class Sleeper:
        def begin(self, assignment):
            self.accuracy = assignment.config["lr"]

        def attempt(self):
            time.sleep(seconds)
            metrics = {"val_accuracy": self.accuracy, "val_loss": 1.0}
            return Report(
                checkpoint=uuid.uuid4().hex, files={}, metrics=metrics, seconds=seconds, **UNTRAINED
            )

        def end(self):
            """There is nothing to free."""

    class Sleeping(trainable.ScheduleTrainable):
        def new_runner(self, job):
            return Sleeper()

    return Sleeping


def sleep(arguments: argparse.Namespace, out: str) -> dict[str, float]:
    workers = arguments.workers
    seconds = arguments.epoch_seconds
    with ray_start.quiet_head(), mock.patch.object(trainable, "ScheduleTrainable", sleeping(seconds)):
        ray.init("local", num_cpus=workers, include_dashboard=False, log_to_driver=False)
        import timm  # noqa: F401  so that the driver's time below is the sweep's alone

        began = time.process_time()
        trials = thawtune.run(sweep(arguments.trials, arguments.epochs), out, quiet=True).trials
        driver_seconds = time.process_time() - began
        ray.shutdown()
    starts = sorted(trial.history[0].finished_at - seconds for trial in trials)
    first = starts[2 * workers]
    last = starts[-1]
    ends = np.array([epoch.finished_at for trial in trials for epoch in trial.history])
    busy = (ends.clip(first, last) - (ends - seconds).clip(first, last)).sum() / workers / (last - first)
    return {
        "busy": round(float(busy), 3),
        "driver_ms_per_trial": round(1000 * driver_seconds / len(trials)),
        "driver_peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def real(arguments: argparse.Namespace, out: str) -> dict[str, float]:
    samples = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            samples.extend((time.time(), memory.rss / 1e6) for memory in actors())

    threading.Thread(target=watch, daemon=True).start()
    trials = thawtune.run(sweep(arguments.trials, 1), out, quiet=True).trials
    done.set()
    ends = sorted(trial.history[-1].finished_at for trial in trials)
    fifth = len(trials) // 5
    figures = {}
    for name, (start, stop) in {
        "early": (ends[fifth // 5], ends[fifth]),
        "late": (ends[-fifth - 1], ends[-1]),
    }.items():
        figures[f"{name}_ms_per_trial"] = round(
            1000 * (stop - start) / sum(start < end <= stop for end in ends)
        )
        figures[f"{name}_worker_megabytes"] = round(
            statistics.median(m for t, m in samples if start < t < stop)
        )
    return figures


def actors() -> list:
    """The memory of each worker that this process has started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "Trainable" in " ".join(process.cmdline()):
                found.append(process.memory_info())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=("sleep", "real"))
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--epoch-seconds", type=float, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["THAWTUNE_CACHE"] = str(Path(scratch, "cache"))
        print(json.dumps({"sleep": sleep, "real": real}[arguments.kind](arguments, f"{scratch}/run")))


if __name__ == "__main__":
    main()
