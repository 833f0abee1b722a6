"""What a teacher adds to a small model's kernel head, given 100 labelled and 800 unlabelled images.

    python benchmarks/distillation.py SUITE [--tasks ...] [--seeds 0 1]

SUITE has a folder for each task, with class folders in train/, val/ and test/. The labelled images are drawn
from train/. The unlabelled images are the rest of train/, filled up from test/. Accuracy is measured on val/.
Each line of output is JSON. The last line has the mean gain in points, with its 95% margin.
"""

import argparse
import itertools
import json
import random
import shutil
import statistics
import tempfile
from pathlib import Path

import thawtune

LABELLED = 100
UNLABELLED = 800
STUDENTS = ["mobilenetv3_large_100.ra_in1k", "resnet18.a1_in1k"]
TEACHER = {"model": "facebook/dinov2-small", "image_size": 168}


def write_data(task: Path, home: Path, seed: int) -> None:
    rng = random.Random(seed)
    by_class = [sorted(folder.iterdir()) for folder in sorted((task / "train").iterdir())]
    for files in by_class:
        rng.shuffle(files)
    in_turns = [file for turn in itertools.zip_longest(*by_class) for file in turn if file is not None]
    for file in in_turns[:LABELLED]:
        (home / "data/train" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, home / "data/train" / file.parent.name)
    shutil.copytree(task / "val", home / "data/val")

    test = sorted(task.glob("test/*/*"))
    rng.shuffle(test)
    (home / "unlabelled").mkdir()
    for number, file in enumerate((in_turns[LABELLED:] + test)[:UNLABELLED]):
        shutil.copy(file, home / "unlabelled" / f"{number}{file.suffix}")


def measure(task: Path, seed: int) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        write_data(task, home, seed)
        sweep = {
            "data": {"path": home / "data", "unlabelled": str(home / "unlabelled"), "image_size": 160},
            "model": STUDENTS,
            "teacher": TEACHER,
            "space": {"probe": "kernel", "distil": [None, UNLABELLED]},
            "search": {"algorithm": "grid", "pruner": "none"},
        }
        trials = thawtune.run(sweep, home / "run", quiet=True).trials
    rows = []
    for student in STUDENTS:
        own = [trial for trial in trials if trial.config["model"] == student]
        alone, distilled = sorted(own, key=lambda trial: "distil" in trial.config)
        scores = {
            "alone": alone.best_value,
            "distilled": distilled.best_value,
            "teacher": distilled.best.metrics["teacher_accuracy"],
        }
        rows.append({"task": task.name, "seed": seed, "student": student} | scores)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["flowers", "trash", "fashion", "letters"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()
    gains = []  # one for each draw of the images, since the students of a draw are not independent
    for seed, task in itertools.product(arguments.seeds, arguments.tasks):
        rows = measure(arguments.suite / task, seed)
        for row in rows:
            print(json.dumps(row), flush=True)
        gains.append(100 * statistics.mean(row["distilled"] - row["alone"] for row in rows))
    margin = 1.96 * statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else None
    print(json.dumps({"mean_gain": statistics.mean(gains), "margin": margin}))


if __name__ == "__main__":
    main()
