"""The test score for a given time: `thawtune fit` against `thawtune run` and a probe of your own.

    python benchmarks/quality.py SUITE [--tasks ...] [--contestants ...] [--time-budget 6m] [--seeds 0 1]

SUITE has a folder for each task, with train/, val/ and test/. Each holds class folders, or a metadata.csv
with a column of 0 and 1 for each tag, or with one column of numbers. The score is accuracy, mean average
precision or R2, computed here from the predictions. A contestant runs with empty caches on a copy without
test/, and its exported model is scored afterwards. The weights must be downloaded already.
The contestant `head` is a fit that tunes nothing. `recipe` is the portfolio's first recipe, with all the time
and all the cores. `tune` is tune_script.py. Both are told which flips suit the task, from benchmarks/recipes.
Each line of output is JSON.
With --keep DIR, each contestant's images, run folder and model stay in a folder under DIR. With --steps, the
best probe, recipe and searched trial of each fit are scored too, which takes some minutes more.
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

import numpy as np
import pandas
from portfolio import RECORDS
from sklearn import metrics

import thawtune
from thawtune.spaces.sweep import MAX_EPOCHS
from thawtune.trainables.problems.calibration import calibration_error


def labelled(folder: Path) -> tuple[list[Path], pandas.DataFrame]:
    """Return a split's images, and their labels: one column of classes or numbers, or several of tags."""
    if not (folder / "metadata.csv").exists():
        paths = sorted(folder.glob("*/*"))
        return paths, pandas.DataFrame({"class": [path.parent.name for path in paths]})
    table = pandas.read_csv(folder / "metadata.csv")
    return [folder / name for name in table.pop("file_name")], table


def score_of(labels: pandas.DataFrame, predicted: Any) -> float:
    if "class" in labels:
        return float(metrics.accuracy_score(labels, predicted))
    if labels.shape[1] > 1:
        return float(metrics.average_precision_score(labels, predicted))
    return float(metrics.r2_score(labels, predicted))


def score_of_rows(labels: pandas.DataFrame, rows: list[dict[str, Any]]) -> float:
    if "class" in labels:
        return score_of(labels, [row["label"] for row in rows])
    key = "probabilities" if labels.shape[1] > 1 else "values"
    return score_of(labels, [[row[key][name] for name in labels] for row in rows])


def test_score(model: Any, test: Path) -> float:
    paths, labels = labelled(test)
    return score_of_rows(labels, model.predict(paths))


def of_tags(labels: pandas.DataFrame, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """What the export's thresholds gain over a half, and how well it is calibrated."""
    shares = np.array([[row["probabilities"][tag] for tag in labels] for row in rows])
    given = [[tag in row["labels"] for tag in labels] for row in rows]
    errors = [calibration_error(shares[:, place], labels[tag].to_numpy()) for place, tag in enumerate(labels)]
    return {
        "macro_f1": metrics.f1_score(labels, given, average="macro"),
        "macro_f1_at_a_half": metrics.f1_score(labels, shares >= 0.5, average="macro"),
        "calibration_error": np.mean(errors),
    }


def of_numbers(labels: pandas.DataFrame, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean error, and the share of the true values that the export's intervals hold."""
    (name,) = labels
    figures = {"mae": metrics.mean_absolute_error(labels, [row["values"][name] for row in rows])}
    if rows[0]["intervals"][name] is None:
        return figures
    low, high = np.array([row["intervals"][name] for row in rows]).T
    return figures | {
        "half_width": np.mean(high - low) / 2,
        "coverage": labels[name].between(low, high).mean(),
    }


def on_test_images(export: Path, test: Path) -> dict[str, Any]:
    """The export's score, and whether its calibration, thresholds or intervals hold."""
    model = thawtune.load_model(export)
    paths, labels = labelled(test)
    if "class" in labels:
        return of_classes(model, export, test)
    rows = model.predict(paths)
    further = of_tags if labels.shape[1] > 1 else of_numbers
    return {"score": score_of_rows(labels, rows)} | further(labels, rows)


def of_classes(model: Any, export: Path, test: Path) -> dict[str, Any]:
    rows = model.predict(test, top=len(model.classes))
    right = np.array([row["label"] == Path(row["path"]).parent.name for row in rows])
    calibration = json.loads((export / "model.json").read_text())["origin"]["calibration"]
    if calibration is None:
        return {"score": right.mean()}
    calibrated = np.array([[guess["probability"] for guess in row["top"]] for row in rows])
    raw = calibrated ** calibration["temperature"]
    is_above = calibrated[:, 0] >= (calibration["threshold"]["probability"] or np.inf)
    return {
        "score": right.mean(),
        "temperature": calibration["temperature"],
        "calibration_error_before": calibration_error(raw[:, 0] / raw.sum(1), right),
        "calibration_error_after": calibration_error(calibrated[:, 0], right),
        "above_threshold": is_above.mean(),
        "right_above_threshold": right[is_above].mean() if is_above.any() else None,
    }


def steps(results: thawtune.Results, test: Path, final_score: float) -> dict[str, Any]:
    """Validation and test score of the best trial of each step of a fit, before any refit."""
    figures: dict[str, Any] = {}
    verdict = results.verdict()
    for contender in verdict.contenders:
        is_exported = results.refit is None and contender is verdict.contenders[0]
        on_test = final_score if is_exported else test_score(results.model(contender.trial.trial), test)
        figures[contender.name] = [round(contender.value, 4), round(on_test, 4)]
    return figures


def copy_without_test(task: Path, to: Path) -> None:
    for split in ("train", "val"):
        shutil.copytree(task / split, to / split)


def command_of(contestant: str, task: Path, budget: str) -> list[str]:
    """Return the arguments for Python that come before the images."""
    fit = ["-m", "thawtune", "fit", "--time-budget", budget]
    run = ["-m", "thawtune", "run", f"--set=search.time_budget={budget}"]
    if contestant in ("fit", "head"):
        return fit if contestant == "fit" else [*fit, "--set=space.probe=true"]
    if contestant == "run":
        return run
    flips = json.loads((RECORDS / "batch_norm" / f"{task.name}.json").read_text())["flips"]
    if contestant == "tune":
        script = str(Path(__file__).absolute().with_name("tune_script.py"))
        return [script, f"--set=search.time_budget={budget}", f"--set=space.flips={flips}"]
    alone = ["search.trials=1", "search.baselines=false", f"resources.cpus={len(os.sched_getaffinity(0))}"]
    alone += [f"epochs={MAX_EPOCHS}", f"space.flips={flips}"]  # so that only the time ends it
    return [*run, *(f"--set={setting}" for setting in alone)]


def with_thawtune(
    contestant: str, task: Path, scratch: Path, seed: int, options: argparse.Namespace
) -> dict[str, Any]:
    budget = options.time_budget
    copy_without_test(task, scratch / "images")
    arguments = [
        sys.executable,
        *command_of(contestant, task, budget),
        "images",
        "--out",
        "run",
        f"--set=seed={seed}",
    ]
    arguments += [f"--set={setting}" for setting in options.set]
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
    backbone = "{} at {} px, depth {}".format(*results.record.backbone(winner.full_config).sized_model)
    figures = on_test_images(scratch / "model", task / "test") | {
        "seconds": round(seconds),
        "trials": len(results.trials),
        "winner": f"{winner.name}: {backbone}, {winner.epochs} epochs",
        "decision": winner.branch and winner.branch.decision,
        "validation": round(winner.best_value, 4),
        "megabytes": round(sum(path.stat().st_size for path in (scratch / "run").rglob("*")) / 1e6),
    }
    if results.record.strategy != "fit":
        return figures
    figures["first_model_after"] = re.findall(r"Best after (\S+):", done.stdout)[0]
    figures["refitted"] = results.refit is not None
    figures["estimate"] = [round(value, 4) for value in results.verdict().estimate or ()]
    if options.steps:
        figures |= steps(results, task / "test", figures["score"])
    return figures


def with_a_probe(task: Path) -> dict[str, Any]:
    """DINOv2-small at 224 pixels, with C chosen on the validation images and then fitted on those too."""
    import torch
    import transformers
    from PIL import Image
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small")

    @torch.inference_mode()
    def features(split: str) -> tuple[np.ndarray, pandas.DataFrame]:
        paths, labels = labelled(task / split)
        rows = []
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            tokens = model(**processor(images, return_tensors="pt")).last_hidden_state
            # The class token and the mean patch, as its authors probe it.
            rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
        return torch.cat(rows).numpy(), labels

    def score(c: float, parts: list[Any], scored: Any) -> float:
        inputs = np.concatenate([part[0] for part in parts])
        labels = pandas.concat([part[1] for part in parts])
        has_tags = labels.shape[1] > 1
        estimator: Any = LogisticRegression(C=c, max_iter=1000)
        if has_tags:
            estimator = OneVsRestClassifier(estimator)
        elif "class" not in labels:
            estimator = Ridge(alpha=10 / c)
        probe = make_pipeline(StandardScaler(), estimator).fit(inputs, labels.squeeze(axis=1))
        return score_of(scored[1], probe.predict_proba(scored[0]) if has_tags else probe.predict(scored[0]))

    train = features("train")
    val = features("val")
    best = max((0.003, 0.01, 0.1, 1, 10), key=lambda c: score(c, [train], val))
    return {"score": score(best, [train, val], features("test"))}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument(
        "--contestants",
        nargs="+",
        choices=("fit", "head", "run", "recipe", "tune", "probe"),
        default=["fit", "probe"],
    )
    parser.add_argument("--time-budget", default="6m")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--set", action="append", default=[], help="as in search.max_params=12M")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--steps", action="store_true")
    arguments = parser.parse_args()
    tasks = arguments.tasks or sorted(path.parent.name for path in arguments.suite.glob("*/test"))
    for contestant in arguments.contestants:
        scores = []
        seeds = arguments.seeds[:1] if contestant == "probe" else arguments.seeds  # which draws nothing
        for seed, name in itertools.product(seeds, tasks):
            task = arguments.suite.resolve() / name
            with tempfile.TemporaryDirectory() as scratch:
                if contestant == "probe":
                    figures = with_a_probe(task)
                else:
                    figures = with_thawtune(contestant, task, Path(scratch), seed, arguments)
                print(
                    json.dumps({"contestant": contestant, "task": name, "seed": seed} | figures), flush=True
                )
                if arguments.keep:
                    kept = arguments.keep / f"{contestant}-{name}-{arguments.time_budget}-{seed}"
                    shutil.copytree(scratch, kept, ignore=shutil.ignore_patterns("cache"))
            scores.append(figures["score"])
        print(json.dumps({"contestant": contestant, "mean_score": statistics.mean(scores)}), flush=True)


if __name__ == "__main__":
    main()
