"""How many planted faults the audit finds, beside a cross-validated logistic regression.

    python benchmarks/audit.py SUITE [--tasks ...] [--seeds 5]

SUITE is as for quality.py, and its train/ and val/ are used. In each, 45 labels are changed at random, and
those among the 45 most suspect are counted. Apart from that, 120 altered copies are added, and a pair that is
reported counts as found, or else as one that was not planted. Each line of output is JSON.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from quality import copy_without_test
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thawtune
from thawtune.spaces.data_version import DecodeSpec
from thawtune.trainables.audit.duplicates import find_duplicates
from thawtune.trainables.audit.features import describe
from thawtune.trainables.audit.suspects import find_suspects
from thawtune.trainables.data.sources.lister import list_data

PLANTED = 45
COPIES = 120


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.BICUBIC)


# What is done to the picture, and the quality of its JPEG.
ALTERATIONS = {
    "enlarged": (lambda image: scaled(image, 1.6), 85),
    "halved": (lambda image: scaled(image, 0.5), 95),
    "quality 30": (lambda image: image, 30),
    "70% at quality 60": (lambda image: scaled(image, 0.7), 60),
    "mirrored": (ImageOps.mirror, 90),
    "cropped": (lambda image: image.crop((image.width // 12, image.height // 12, *image.size)), 90),
}


def with_copies(task: Path, root: Path) -> dict[str, tuple[str, str]]:
    """Each copy's source and alteration."""
    copy_without_test(task, root)
    paths = sorted(root.glob("*/*/*"))
    planted = {}
    for turn, place in enumerate(np.random.default_rng(1).permutation(len(paths))[:COPIES]):
        source = paths[place]
        kind = list(ALTERATIONS)[turn % len(ALTERATIONS)]
        copy = root / "val" / source.parent.name / f"copy-{turn}.jpg"
        (alter, quality) = ALTERATIONS[kind]
        alter(Image.open(source).convert("RGB")).save(copy, quality=quality)
        planted[str(copy)] = str(source), kind
    return planted


def label_figures(features: np.ndarray, truth: np.ndarray, seeds: int) -> dict[str, float]:
    rounds = []
    classes = truth.max() + 1
    for seed in range(100, 100 + seeds):
        rng = np.random.default_rng(seed)
        labels = truth.copy()
        wrong = rng.choice(len(labels), PLANTED, replace=False)
        labels[wrong] = (labels[wrong] + rng.integers(1, classes, PLANTED)) % classes
        suspects = find_suspects(features, labels)
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.003, max_iter=1000))
        own = cross_val_predict(probe, features, labels, cv=10, method="predict_proba")[
            range(len(labels)), labels
        ]
        likely = [suspect.image for suspect in suspects if suspect.is_likely]
        ranked = {"audit": [s.image for s in suspects[:PLANTED]], "regression": own.argsort()[:PLANTED]}
        counts = {
            name: int(np.isin(ids, wrong).sum())
            for name, ids in (ranked | {"likely_planted": likely}).items()
        }
        rounds.append(counts | {"likely": len(likely)})
    figures = {key: statistics.mean(counts[key] for counts in rounds) for key in rounds[0]}
    return figures | {"likely_with_none_planted": sum(s.is_likely for s in find_suspects(features, truth))}


def measure(task: Path, root: Path, seeds: int) -> dict[str, object]:
    planted = with_copies(task, root)
    began = time.monotonic()
    sweep = thawtune.Sweep(data={"path": root, "image_size": 168}, model="facebook/dinov2-small", cache=False)
    listing = list_data(sweep.data)
    _, features, outlines = describe(sweep, os.getcwd(), listing, DecodeSpec())
    names = [entry.name for entry in listing.entries]
    are_copies = np.isin(names, list(planted))
    copies = find_duplicates(features, outlines, lambda groups: are_copies)
    seconds = time.monotonic() - began
    original = {names[copy.image]: names[copy.original] for copy in copies}
    found = Counter(
        kind for copy, (source, kind) in planted.items() if original.get(copy) == original.get(source, source)
    )
    truth = np.unique([entry.label for entry in listing.entries], return_inverse=True)[1]
    return label_figures(features[~are_copies], truth[~are_copies], seeds) | {
        "copies_found": {kind: found[kind] for kind in ALTERATIONS},
        "pairs_not_planted": len(copies) - found.total(),
        "seconds": round(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.tasks or sorted(path.parent.name for path in arguments.suite.glob("*/val")):
        with tempfile.TemporaryDirectory() as scratch:
            figures = measure(arguments.suite / name, Path(scratch, "images"), arguments.seeds)
        print(json.dumps({"task": name} | figures), flush=True)


if __name__ == "__main__":
    main()
