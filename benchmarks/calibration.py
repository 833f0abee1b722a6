"""Whether a temperature and a threshold from the validation images hold on test images.

    python benchmarks/calibration.py SUITE [--tasks ...] [--time-budget 2m] [--set KEY=VALUE]

SUITE is as for quality.py. Each task is fitted without its test images, and the winner is exported as it was
validated and as it was refitted. Each line of output is JSON.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from quality import copy_without_test

import thawtune
from thawtune.trainables.problems.calibration import calibration_error


def on_test_images(folder: Path, test: Path) -> dict[str, object]:
    model = thawtune.load_model(folder)
    paths = sorted(test.glob("*/*"))
    found = json.loads((folder / "model.json").read_text())["origin"]["calibration"]
    with torch.no_grad():
        batches = (
            torch.stack(list(map(model.preprocess, paths[i : i + 32]))) for i in range(0, len(paths), 32)
        )
        logits = torch.cat(list(map(model, batches)))
    right = logits.argmax(1).numpy() == [model.classes.index(path.parent.name) for path in paths]
    before, after = ((logits * factor).softmax(1).amax(1).numpy() for factor in (found["temperature"], 1))
    above = after >= (found["threshold"]["probability"] or np.inf)
    return {
        "accuracy": right.mean(),
        "temperature": found["temperature"],
        "error_before": calibration_error(before, right),
        "error_after": calibration_error(after, right),
        "coverage": above.mean(),
        "precision": right[above].mean() if above.any() else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--time-budget", default="2m")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    for name in arguments.tasks or sorted(path.parent.name for path in arguments.suite.glob("*/test")):
        with tempfile.TemporaryDirectory() as place:
            scratch = Path(place)
            task = arguments.suite / name
            copy_without_test(task, scratch / "images")
            fit = ["fit", "images", "--out", "run", "--quiet", "--time-budget", arguments.time_budget]
            fit += [f"--set={pin}" for pin in arguments.set]
            subprocess.run([sys.executable, "-m", "thawtune", *fit], cwd=scratch, check=True)
            results = thawtune.load(scratch / "run")
            config = results.best_trial.config
            winner = f"{results.best_trial.name}: {config['model']}@{config['image_size']}"
            for refit in (False, True) if results.refit else (False,):
                thawtune.export(results, folder := scratch / f"model-{refit}", refit=refit)
                figures = on_test_images(folder, task / "test")
                print(json.dumps({"task": name, "winner": winner, "refit": refit} | figures), flush=True)


if __name__ == "__main__":
    main()
