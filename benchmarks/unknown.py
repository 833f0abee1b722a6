"""How many strange images an export calls unknown, and how many of its own kind.

    python benchmarks/unknown.py SUITE [--tasks flowers trash grocery] [--models NAME ...] [--keep DIR]

For each task it solves a kernel head without the first class, and exports it with the default share. It then
predicts test images: the model's own kind, the class that was left out, those of each other task, and blank
or noisy pictures. Each line of output is JSON, with the share that is unknown. `by_probability` has the same
for a threshold on the top probability that flags 5% of the model's own test images.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import thawtune

IMAGES = 300  # of each kind, at most


def sample(paths: list[Path]) -> list[Path]:
    return paths[:: -(-len(paths) // IMAGES)]


def blank_and_noise() -> list[Image.Image]:
    rng = np.random.default_rng(0)
    blank = [Image.new("RGB", (224, 224), colour) for colour in ("white", "black", "grey", "red")]
    noise = [rng.integers(0, 256, (side, side, 3), np.uint8) for side in (4, 8, 16, 64, 224, 224)]
    return blank + [Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC) for pixels in noise]


def exported(task: Path, classes: list[str], model: str, size: int, folder: Path) -> thawtune.ImageModel:
    for split, name in itertools.product(("train", "val"), classes):
        (folder / "images" / split).mkdir(parents=True, exist_ok=True)
        if (task / split / name).exists():
            (folder / "images" / split / name).symlink_to(task / split / name)
    sweep = {
        "data": {"path": folder / "images", "image_size": size},
        "model": model,
        "space": {"probe": "kernel"},
        "search": {"algorithm": "grid"},
        "resources": {"cpus": 2},
    }
    thawtune.export(thawtune.run(sweep, folder / "run", quiet=True), folder / "model")
    return thawtune.load_model(folder / "model")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["flowers", "trash", "grocery"])
    parser.add_argument("--models", nargs="+", default=["facebook/dinov2-small", "resnet18.a1_in1k"])
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    suite = arguments.suite.resolve()
    with thawtune.embedded_ray(), tempfile.TemporaryDirectory() as scratch:
        for name, task in itertools.product(arguments.models, arguments.tasks):
            left_out, *classes = sorted(path.name for path in (suite / task / "train").iterdir())
            folder = (arguments.keep or Path(scratch)) / f"{name.rpartition('/')[2]}-{task}"
            model = exported(suite / task, classes, name, arguments.image_size, folder)
            tests = {other: sorted((suite / other).glob("test/*/*")) for other in arguments.tasks}
            own = tests.pop(task)
            kinds = {
                "own": sample([path for path in own if path.parent.name != left_out]),
                "left_out": sample([path for path in own if path.parent.name == left_out]),
                **{other: sample(paths) for other, paths in tests.items()},
                "blank_and_noise": blank_and_noise(),
            }
            rows = {kind: model.predict(pictures) for kind, pictures in kinds.items()}
            least = np.quantile([row["probability"] for row in rows["own"]], 0.05)
            figures = {kind: round(np.mean([row["unknown"] for row in rows[kind]]), 3) for kind in rows}
            rival = {
                kind: round(np.mean([row["probability"] < least for row in rows[kind]]), 3) for kind in rows
            }
            print(json.dumps({"model": name, "task": task} | figures | {"by_probability": rival}), flush=True)


if __name__ == "__main__":
    main()
