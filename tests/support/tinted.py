"""Images whose colours give their tags or their numbers, with a metadata.csv."""

import csv

import numpy as np
from PIL import Image

TAGS = ["red", "green", "<b>blue</b>"]
TARGETS = ["grams", "=tilt"]


def tinted(levels, rng):
    """Smooth noise, in which each colour is brighter by a level from 0 to 1."""
    coarse = rng.integers(20, 110, (4, 4, 3)) + 130 * np.asarray(levels)
    return Image.fromarray(coarse.astype(np.uint8)).resize((32, 32), Image.Resampling.BICUBIC)


def _tags(rng):
    present = (rng.random(3) < 0.4).astype(int)
    return present, present.tolist()


def _numbers(rng):
    """The two targets are of very different sizes, and neither lies near 0."""
    red, green = rng.random(2)
    return (red, green, 0), [round(5000 + 2000 * red, 1), round(-0.03 - 0.01 * green, 6)]


def write_split(folder, task, count, seed):
    """One image in ten has an empty cell."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    rows = [["file_name", *(TAGS if task == "multilabel" else TARGETS)]]
    for number in range(count):
        levels, cells = _tags(rng) if task == "multilabel" else _numbers(rng)
        if number % 10 == 9:
            cells[1] = ""
        tinted(levels, rng).save(folder / f"{number:03}.png")
        rows.append([f"{number:03}.png", *cells])
    with open(folder / "metadata.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


def write_task(root, task, counts=(90, 40, 40)):
    for seed, (split, count) in enumerate(zip(("train", "val", "test"), counts, strict=False)):
        write_split(root / split, task, count, seed)
    return root
