"""What each decision of a branch is worth, in points of validation accuracy and in seconds.

    python benchmarks/decisions.py SUITE --tasks signs kanji [--seconds 60] [--seeds 0 1]

SUITE is as for record_recipes.py, and no test image is read. The portfolio's first recipe trains a trunk
for the given CPU time. Each branch then adds half as many epochs. `cool down` is compared with going on at
the constant rate, and each other decision with `cool down`. Each line of output is JSON.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from record_recipes import MODELS, job_for, probe

from thawtune.search.strategies.tuning.branches import decisions_at, ended_at
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.portfolio import portfolio, warmup_epochs
from thawtune.spaces.portfolio_space import IMAGE_SIZES
from thawtune.spaces.sweep import MAX_EPOCHS
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.runtime.worker import Worker


def trunk(worker: Worker, config: Config, seconds: float) -> tuple[tuple[str, ...], float]:
    """Return its checkpoints and its CPU seconds."""
    worker.begin(Assignment(config.flat()))
    checkpoints = []
    began = time.process_time()
    while time.process_time() - began < seconds:
        checkpoints.append(worker.step().checkpoint)
    return tuple(checkpoints), time.process_time() - began


def branch(worker: Worker, config: Config, checkpoints: tuple[str, ...], epochs: int) -> tuple[float, float]:
    """Return its last accuracy and its own CPU seconds."""
    worker.begin(Assignment(config.flat(), checkpoints))
    began = time.process_time()
    reports = [worker.step() for _ in range(epochs)]
    return reports[-1].metrics["val_accuracy"], time.process_time() - began


def measure(task: Path, seeds: list[int], seconds: float, scratch: Path) -> None:
    recipe = portfolio()["batch_norm"][0]
    sized = SizedModel(MODELS["batch_norm"], IMAGE_SIZES[recipe.size_step], recipe.kept_depth)
    job = job_for(task, sized.model, [recipe], scratch)
    worker = Worker(job)
    _, flips = probe(worker, job, sized.whole)
    info = job.models[sized]
    values = sized._asdict() | recipe.values(info.layers, info.rates, flips)
    values["warmup_epochs"] = warmup_epochs(len(job.catalog.splits["train"]), MAX_EPOCHS)
    for seed in seeds:
        config = Config.from_flat(values | {"trial_seed": seed})
        checkpoints, shared_seconds = trunk(worker, config, seconds)
        epoch = len(checkpoints)
        epochs = max(1, epoch // 2)
        outcomes = {"constant": branch(worker, config, checkpoints, epochs)}
        for decision, changes in decisions_at(epoch).items():
            ended = ended_at(config.changed(**changes), epoch, epoch + epochs)
            outcomes[decision] = branch(worker, ended, checkpoints, epochs)
        figures = {"task": task.name, "seed": seed, "seconds saved by each branch": round(shared_seconds)}
        figures["accuracy after the cool-down"] = round(outcomes["cool down"][0], 4)
        for decision in decisions_at(epoch):
            accuracy, own_seconds = outcomes[decision]
            rival_accuracy, rival_seconds = outcomes["constant" if decision == "cool down" else "cool down"]
            points = round(100 * (accuracy - rival_accuracy), 2)
            figures[decision] = {"points": points, "seconds": round(own_seconds - rival_seconds, 1)}
        print(json.dumps(figures), flush=True)
    worker.end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", required=True)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["THAWTUNE_CACHE"] = f"{scratch}/cache"
            measure(arguments.suite / name, arguments.seeds, arguments.seconds, Path(scratch))


if __name__ == "__main__":
    main()
