"""Records the learning curve of every candidate recipe on every task, for portfolio.py.

    python benchmarks/record_recipes.py SUITE --family batch_norm [--tasks ...] [--seconds 50]

SUITE has a folder for each task, with class folders under train/ and val/. No test image is read. Each recipe
trains with thawtune's own worker, on one thread, for the same CPU time. The curves go into
benchmarks/recipes/FAMILY/TASK.json, and those that are there already are kept.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from thawtune.search.setup.preparation import prepare
from thawtune.search.store.records import Epoch, Trial
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.strategies.symmetries import harmless_flips
from thawtune.spaces.augmentation import Flips
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.fit_space import CANDIDATES
from thawtune.spaces.portfolio import PORTFOLIO_TYPE, Recipe, warmup_epochs
from thawtune.spaces.sweep import MAX_EPOCHS, Sweep
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.io.checkpoint_names import CHECKPOINTS
from thawtune.trainables.messages.job import Assignment, Job
from thawtune.trainables.runtime.worker import Worker

RECORDS = Path(__file__).with_name("recipes")
MODELS = {"batch_norm": "resnet18.a1_in1k", "layer_norm": "facebook/dinov2-small"}


def job_for(task: Path, model: str, recipes: list[Recipe], scratch: Path) -> Job:
    for split in ("train", "val"):
        shutil.copytree(task / split, scratch / "images" / split)
    sizes = CANDIDATES[model].sizes
    space = {
        "image_size": sorted({sizes[0], *(sizes[recipe.size_step] for recipe in recipes)}),
        "kept_depth": sorted({1.0, *(recipe.kept_depth for recipe in recipes)}),
    }
    data = {"path": str(scratch / "images"), "keep_split": True}
    prepared = prepare(Sweep(data=data, model=model, epochs=MAX_EPOCHS, space=space), None)
    folder = RunFolder(str(scratch / "run"))
    prepared.store_inputs(folder.files)
    return prepared.job("records", folder.files, Allocation.of(prepared.sweep.resources, [{"CPU": 1}]))


def probe(worker: Worker, job: Job, sized: SizedModel) -> tuple[float, Flips]:
    """Return the accuracy of a kernel head, and the flips that it finds harmless."""
    config = Config.from_flat(sized._asdict() | {"probe": "kernel"})
    worker.begin(Assignment(config.flat(), checks=frozenset({"symmetries"})))
    epoch = Epoch(key="", finished_at=0, **vars(worker.step()))
    trial = Trial.model_construct(history=(epoch,), role="probe")
    return epoch.metrics["val_accuracy"], harmless_flips([trial], len(job.catalog.splits["val"])) or "none"


def curve(worker: Worker, job: Job, config: Config, seconds: float) -> list[list[float]]:
    """Return the CPU seconds so far, the accuracy and the loss after each epoch."""
    worker.begin(Assignment(config.flat()))
    points: list[list[float]] = []
    began = time.process_time()
    while time.process_time() - began < seconds:
        metrics = worker.step().metrics
        spent = time.process_time() - began
        points.append([round(spent, 1), round(metrics["val_accuracy"], 4), round(metrics["val_loss"], 3)])
        shutil.rmtree(Path(job.folder.location) / CHECKPOINTS)
    return points


def write(file: Path, record: dict[str, Any]) -> None:
    """Write JSON with one line for each key."""
    lines = [f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in record.items()]
    file.parent.mkdir(exist_ok=True)
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_task(task: Path, family: str, seconds: float, scratch: Path) -> None:
    recipes = PORTFOLIO_TYPE.validate_json((RECORDS / "candidates.json").read_text())[family]
    file = RECORDS / family / f"{task.name}.json"
    record = json.loads(file.read_text()) if file.exists() else {}
    if not (missing := [recipe for recipe in recipes if recipe.name not in record]):
        return
    model = MODELS[family]
    sizes = CANDIDATES[model].sizes
    job = job_for(task, model, recipes, scratch)
    worker = Worker(job)
    record["probe"], record["flips"] = probe(worker, job, SizedModel(model, sizes[0]))
    shared = {"warmup_epochs": warmup_epochs(len(job.catalog.splits["train"]), MAX_EPOCHS)}
    for recipe in missing:
        sized = SizedModel(model, sizes[recipe.size_step], recipe.kept_depth)
        info = job.models[sized]
        values = sized._asdict() | shared | recipe.values(info.layers, info.rates, record["flips"])
        record[recipe.name] = curve(worker, job, Config.from_flat(values), seconds)
        write(file, record)
        print(task.name, recipe.name, len(record[recipe.name]), record[recipe.name][-1], flush=True)
    worker.end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--family", choices=MODELS, required=True)
    parser.add_argument("--tasks", nargs="+", required=True)
    parser.add_argument("--seconds", type=float, default=50)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["THAWTUNE_CACHE"] = f"{scratch}/cache"
            record_task(arguments.suite / name, arguments.family, arguments.seconds, Path(scratch))


if __name__ == "__main__":
    main()
