"""Kills a tiny sweep at random moments, harms the run folder after half of them, and resumes it.

    python benchmarks/kills.py [--kills 200] [--seed 0] [--ray]

Each has to end with the results of an unbroken sweep or, if it was harmed, with a refusal that changed no
file. By default the driver and one worker share a process, forked from one that has loaded the libraries.
With --ray each command starts its own Ray, which takes ten times as long.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

import composer  # noqa: F401  (once, for all the forks)
import torch
from inline import without_ray
from samples import settings, sweep_file, write_folder

import thawtune
import thawtune.search.driver
from thawtune.cli import main as command
from thawtune.trainables.io.tensor_files import tensors_digest

SWEEPS = {
    "grid": ({"head_epoch": [None, 1, 2], "batch_multiplier": [1, 2]}, {}),
    "pruned": (
        {"lr": {"min": 1e-4, "max": 0.1, "log": True}},
        {"algorithm": "random", "pruner": "asha", "trials": 4},
    ),
}


def started(arguments: list[Any], log: Path, on_ray: bool) -> multiprocessing.process.BaseProcess:
    def work() -> None:
        with log.open("w") as file, contextlib.nullcontext() if on_ray else without_ray():
            os.dup2(file.fileno(), 2)
            sys.exit(command([*map(str, arguments), "--quiet"]))

    (process := multiprocessing.get_context("fork").Process(target=work)).start()
    return process


def status_of(arguments: list[Any], log: Path, on_ray: bool) -> int | None:
    (process := started(arguments, log, on_ray)).join(300)
    process.kill()
    return process.exitcode


def kill(process: multiprocessing.process.BaseProcess) -> None:
    """With all that it has started, as when the power fails."""
    with contextlib.suppress(psutil.NoSuchProcess):
        (driver := psutil.Process(process.pid)).suspend()
        for member in [*driver.children(recursive=True), driver]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.join()


def results_of(out: Path) -> dict[str, Any]:
    results = thawtune.load(out)
    trials = sorted(results.trials, key=lambda trial: json.dumps(trial.config))
    return {
        "state": results.state,
        "trials": [(trial.config, trial.status) for trial in trials],
        "curves": [[epoch.metrics for epoch in trial.history] for trial in trials],
        "test scores": [trial.test for trial in trials],
        "winner": results.best_config,
        "weights": tensors_digest(results.best_model().state_dict()),
    }


def contents(out: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def harm(out: Path, rng: random.Random) -> str:
    """Checkpoints and trials' records suffer most often."""
    entries = sorted(out.iterdir())
    (entry,) = rng.choices(entries, [4 if path.name in ("checkpoints", "trials") else 1 for path in entries])
    files = sorted(path for path in entry.rglob("*") if path.is_file()) if entry.is_dir() else [entry]
    if not files or (entry.is_dir() and rng.random() < 0.25):
        shutil.rmtree(entry)
        return f"{entry.name}: removed whole"
    file = rng.choice(files)
    if rng.random() < 0.5:
        file.unlink()
        return f"{entry.name}: a file removed"
    os.truncate(file, rng.randrange(max(1, file.stat().st_size)))
    return f"{entry.name}: a file cut short"


def one_kill(file: Path, seconds: float, expected: Any, rng: random.Random, on_ray: bool) -> tuple[str, str]:
    """What was done to the folder, and what came of it."""
    out = file.with_name("run")
    log = file.with_name("log")
    shutil.rmtree(out, ignore_errors=True)
    process = started(anew := ["run", file, "--out", out], log, on_ray)
    time.sleep(rng.uniform(0, seconds))
    kill(process)
    has_begun = (out / "sweep.json").exists()
    harmed = harm(out, rng) if has_begun and rng.random() < 0.5 else "nothing" if has_begun else "not begun"
    before = contents(out)
    status = status_of(["resume", out] if has_begun else anew, log, on_ray)
    if status == 0:
        differing = [key for key, value in results_of(out).items() if value != expected[key]]
        return harmed, f"WRONG: other {', '.join(differing)}" if differing else "unbroken"
    if status == 2 and ":" in harmed and "Traceback" not in log.read_text():
        return harmed, "refused" if contents(out) == before else "WRONG: refused, with changes"
    return harmed, f"WRONG: status {status}: {log.read_text()[-500:]}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ray", action="store_true")
    arguments = parser.parse_args()
    counts = Counter[tuple[str, str]]()
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["THAWTUNE_CACHE"] = f"{scratch}/cache"
        sweeps = []
        for seed, split in enumerate(("train", "val", "test")):
            write_folder(Path(scratch, "images", split), 8, seed)
        for name, (space, search) in SWEEPS.items():
            (folder := Path(scratch, name)).mkdir()
            keys = {"search": search | {"max_concurrent": 1}, "budgets": {"checkpoints": "100kB"}}
            file = sweep_file(folder, settings(Path(scratch, "images"), space, **keys))
            began = time.monotonic()
            if status_of(["run", file, "--out", folder / "whole"], folder / "log", arguments.ray) != 0:
                sys.exit((folder / "log").read_text())
            sweeps.append((file, time.monotonic() - began, results_of(folder / "whole")))
        for number in range(arguments.kills):
            rng = random.Random(f"{arguments.seed} {number}")
            counts[one_kill(*sweeps[number % len(sweeps)], rng, arguments.ray)] += 1
    for (harmed, outcome), count in sorted(counts.items()):
        print(f"{count:4}  {harmed:<36}{outcome}")
    sys.exit(any(outcome.startswith("WRONG") for _, outcome in counts))


if __name__ == "__main__":
    main()
