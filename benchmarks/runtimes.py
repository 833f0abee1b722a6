"""Images a second of `predict` on a CPU, for each kind of export, beside plain PyTorch.

    python benchmarks/runtimes.py RUN IMAGES

RUN is a run folder whose data is still there, and IMAGES has a folder for each class. The baseline calls the
model in fp32 on whole batches, while threads decode the next. Times count from the loaded model on, so they
include opening or tracing an ONNX file. Each line of output is JSON.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import thawtune
from thawtune.trainables.inference.pictures import decoded_batches

EXPORTS = {"default": {}, "onnx": {"onnx": True}, "int8": {"int8": True}}


@torch.no_grad()
def baseline(model: thawtune.ImageModel, paths: list[Path]) -> list[str]:
    batches = (np.stack([one.pixels for one in batch]) for batch in decoded_batches(paths, model.card.view))
    logits = torch.cat([model(model.normalised(pixels)) for pixels in batches])
    return [model.classes[place] for place in logits.argmax(1)]


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("images", type=Path)
    arguments = parser.parse_args()
    paths = sorted(arguments.images.glob("*/*"))
    truth = np.array([path.parent.name for path in paths])
    for name, options in EXPORTS.items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                thawtune.export(arguments.run, folder, **options)
            except thawtune.ThawtuneError as error:
                print(json.dumps({"export": name, "refused": str(error)}), flush=True)
                continue
            model = thawtune.load_model(folder)
            # Half of the baseline runs before and half after, as a shared machine's speed drifts.
            before, first = timed(baseline, model, paths[: len(paths) // 2])
            seconds, rows = timed(model.predict, paths)
            after, second = timed(baseline, model, paths[len(paths) // 2 :])
        figures = {
            "export": name,
            "images_a_second": round(len(paths) / seconds, 1),
            "ratio": round((before + after) / seconds, 2),
            "accuracy": (truth == [row["label"] for row in rows]).mean(),
            "baseline_accuracy": (truth == first + second).mean(),
            "unknown": np.mean([row["unknown"] for row in rows]),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
