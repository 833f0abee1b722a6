"""Test accuracy for a given time: `thawtune fit` against `thawtune run` and a probe of your own.

    python benchmarks/quality.py SUITE [--tasks ...] [--contestants ...] [--time-budget 6m] [--seeds 0 1]

SUITE has a folder for each task, with class folders under train/, val/ and test/. A contestant runs with
empty caches on a copy without test/, and its exported model is scored afterwards. The weights must be
downloaded already. The contestant `head` is a fit that tunes nothing. Each line of output is JSON.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import thawtune


def accuracy(model: Any, folder: Path) -> float:
    return statistics.mean(p["label"] == Path(p["path"]).parent.name for p in model.predict(folder))


def steps(results: thawtune.Results, test: Path, final_accuracy: float) -> dict[str, Any]:
    """Validation and test accuracy of the best trial of each step of a fit, before any refit."""
    figures: dict[str, Any] = {}
    verdict = results.verdict()
    for contender in verdict.contenders:
        is_exported = results.refit is None and contender is verdict.contenders[0]
        on_test = final_accuracy if is_exported else accuracy(results.model(contender.trial.trial), test)
        figures[contender.name] = [round(contender.value, 4), round(on_test, 4)]
    return figures | {"estimate": [round(value, 4) for value in verdict.estimate or ()]}


def copy_without_test(task: Path, to: Path) -> None:
    for split in ("train", "val"):
        shutil.copytree(task / split, to / split)


def with_thawtune(contestant: str, task: Path, scratch: Path, budget: str, seed: int) -> dict[str, Any]:
    copy_without_test(task, scratch / "images")
    command = {
        "fit": ["fit", "--time-budget", budget],
        "head": ["fit", "--time-budget", budget, "--set", "space.probe=true"],
        "run": ["run", "--set", f"search.time_budget={budget}"],
    }[contestant]
    arguments = [sys.executable, "-m", "thawtune", *command, "images", "--out", "run", f"--set=seed={seed}"]
    environment = os.environ | {"THAWTUNE_CACHE": str(scratch / "cache")}
    began = time.monotonic()
    done = subprocess.run(
        arguments, cwd=scratch, env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    seconds = time.monotonic() - began
    print(done.stdout, file=sys.stderr, flush=True)
    results = thawtune.load(scratch / "run")
    thawtune.export(results, scratch / "model")
    winner = results.best_trial
    backbone = "{model}@{image_size}".format(**winner.config)
    figures = {
        "accuracy": accuracy(thawtune.load_model(scratch / "model"), task / "test"),
        "seconds": round(seconds),
        "trials": len(results.trials),
        "winner": f"{winner.name}: {backbone}, {winner.epochs} epochs",
        "megabytes": round(sum(path.stat().st_size for path in (scratch / "run").rglob("*")) / 1e6),
    }
    if not results.is_fit:
        return figures
    figures["first_model_after"] = re.findall(r"Best after (\S+):", done.stdout)[0]
    figures["refitted"] = results.refit is not None
    return figures | steps(results, task / "test", figures["accuracy"])


def with_a_probe(task: Path) -> dict[str, Any]:
    """DINOv2-small at 224 pixels, with C chosen on the validation images and then fitted on those too."""
    import numpy as np
    import torch
    import transformers
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from torchvision.datasets import ImageFolder

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")

    @torch.inference_mode()
    def features(split: str) -> tuple[np.ndarray, np.ndarray]:
        images = ImageFolder(
            task / split, lambda image: processor(image, return_tensors="pt").pixel_values[0]
        )
        outputs = (model(batch).last_hidden_state for batch, _ in torch.utils.data.DataLoader(images, 16))
        # The class token and the mean patch, as its authors probe it.
        rows = [torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1) for tokens in outputs]
        return torch.cat(rows).numpy(), np.array(images.classes)[images.targets]

    def fitted(c: float, *parts: tuple[np.ndarray, np.ndarray]) -> Any:
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000))
        return probe.fit(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    train = features("train")
    val = features("val")
    best = max((0.003, 0.01, 0.1, 1, 10), key=lambda c: fitted(c, train).score(*val))
    return {"accuracy": fitted(best, train, val).score(*features("test"))}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument(
        "--contestants", nargs="+", choices=("fit", "head", "run", "probe"), default=["fit", "probe"]
    )
    parser.add_argument("--time-budget", default="6m")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()
    tasks = arguments.tasks or sorted(path.parent.name for path in arguments.suite.glob("*/test"))
    for contestant in arguments.contestants:
        accuracies = []
        seeds = arguments.seeds[:1] if contestant == "probe" else arguments.seeds  # which draws nothing
        for seed, name in itertools.product(seeds, tasks):
            task = arguments.suite.resolve() / name
            with tempfile.TemporaryDirectory() as scratch:
                if contestant == "probe":
                    figures = with_a_probe(task)
                else:
                    figures = with_thawtune(contestant, task, Path(scratch), arguments.time_budget, seed)
            accuracies.append(figures["accuracy"])
            print(json.dumps({"contestant": contestant, "task": name, "seed": seed} | figures), flush=True)
        print(
            json.dumps({"contestant": contestant, "mean_accuracy": statistics.mean(accuracies)}), flush=True
        )


if __name__ == "__main__":
    main()
