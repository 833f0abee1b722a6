"""How many altered copies the split keeps together by their likeness alone, and what else it groups.

    python benchmarks/copies.py SUITE

SUITE is as for quality.py. Of each task, the training and validation images are grouped as they are. Then
every third one is saved as three altered copies, under names that tell nothing. Each line of output is JSON.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from thawtune.spaces.sweep import Data
from thawtune.trainables.data.catalog import draft_catalog
from thawtune.trainables.data.sources.lister import list_data

COPIES = 3


def altered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turned by up to 12 degrees, cut to 75% to 90% of its sides, perhaps flipped, and lit otherwise."""
    image = image.convert("RGB").rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    share = rng.uniform(0.75, 0.9)
    corner = rng.uniform(0.3, 0.7, 2) * (1 - share)
    image = image.crop((*(corner * image.size), *((corner + share) * image.size)))
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if rng.random() < 0.3:
        image = image.transpose(Image.Transpose.ROTATE_90)
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.8, 1.2))


def grouped(images: list[tuple[Image.Image, str]], order: np.ndarray) -> tuple[list[list[int]], float]:
    """The groups, as indexes into `images`, and the seconds from the folder to the split."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["THAWTUNE_CACHE"] = f"{scratch}/cache"
        for number, index in enumerate(order):
            image, label = images[index]
            (folder := Path(scratch, "images", label)).mkdir(parents=True, exist_ok=True)
            image.convert("RGB").save(folder / f"{number}.jpg")
        data = Data(path=f"{scratch}/images")
        start = time.perf_counter()
        catalog = draft_catalog(list_data(data), data, seed=0)
        seconds = time.perf_counter() - start
    groups = defaultdict(list)
    for split in catalog.splits.values():
        for entry in split.entries:
            if entry.group:
                groups[entry.group].append(int(order[int(Path(entry.location).stem)]))
    return list(groups.values()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    for task in sorted(path.parent for path in parser.parse_args().suite.glob("*/test")):
        rng = np.random.default_rng(0)
        paths = sorted([*task.glob("train/*/*"), *task.glob("val/*/*")])
        originals = [(Image.open(path).copy(), path.parent.name) for path in paths]
        copies = [(altered(image, rng), label) for image, label in originals[::COPIES] for _ in range(COPIES)]
        groups, _ = grouped(copies, rng.permutation(len(copies)))
        are_copies = [a // COPIES == b // COPIES for own in groups for a, b in itertools.combinations(own, 2)]
        natural, seconds = grouped(originals, np.arange(len(originals)))
        figures = {
            "pairs_found": round(sum(are_copies) / (len(copies) * (COPIES - 1) / 2), 3),
            "other_pairs": are_copies.count(False),
            "unaltered_images_grouped": sum(map(len, natural)),
            "seconds": round(seconds, 2),
        }
        print(json.dumps({"task": task.name} | figures), flush=True)


if __name__ == "__main__":
    main()
