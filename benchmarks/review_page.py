"""Times the audit's page with about 2,000 suspects, beside the same page with a few dozen.

    python benchmarks/review_page.py PHOTOS

PHOTOS is any folder of photographs. Each image is a mosaic of them, which has more detail than a photo
and so makes a larger page. Labels are drawn at random, so that four in five are suspect to any model.
"""

import argparse
import csv
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from browsing import BROWSERS
from PIL import Image, ImageOps

import thawtune

IMAGES = (60, 2500)
PRESSES = 40
TILE = 200
# Until the pictures are decoded and the next frame is painted.
SHOWN = """const [key, done] = arguments, began = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    Promise.all([...document.images].map(image => image.decode())).then(() =>
        requestAnimationFrame(() => setTimeout(() => done((performance.now() - began) / 1000))))"""


def write_mosaics(photos: Path, folder: Path) -> list[Path]:
    rng = random.Random(0)
    tiles = [ImageOps.fit(Image.open(path), (TILE, TILE)) for path in sorted(photos.rglob("*.jpg"))[:1000]]
    paths = [folder / f"{number}.jpg" for number in range(max(IMAGES))]
    for path in paths:
        mosaic = Image.new("RGB", (4 * TILE, 3 * TILE))
        for place, tile in enumerate(rng.sample(tiles, 12)):
            mosaic.paste(tile, (place % 4 * TILE, place // 4 * TILE))
        mosaic.save(path, quality=90)
    return paths


def audited(photos: list[Path], folder: Path) -> dict[str, Any]:
    rng = random.Random(0)
    folder.mkdir()
    with open(folder / "labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((path, rng.choice("abcde")) for path in photos)])
    return thawtune.audit(folder / "labels.csv", folder / "audit", model="tiny:colours", image_size=32)


def opening_seconds(browser: Any, page: str) -> float:
    began = time.monotonic()
    browser.visit(f"file://{page}")
    browser.shows("h1", "Audit of")
    browser.execute_async_script(SHOWN, "")
    return time.monotonic() - began


def measure(browser: Any, page: str) -> dict[str, float]:
    return {
        "opening": statistics.median(opening_seconds(browser, page) for _ in range(5)),
        "a decision": statistics.median(browser.execute_async_script(SHOWN, "k") for _ in range(PRESSES)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_mosaics(arguments.photos, Path(scratch))
        audits = [audited(photos[:count], Path(scratch, str(count))) for count in IMAGES]
        for audit in audits:
            print(f"{len(audit['suspect_labels']):,} suspects: {os.path.getsize(audit['page']) / 1e6:.1f} MB")
        for name, kind in BROWSERS.items():
            with kind() as browser:
                few, many = (measure(browser, audit["page"]) for audit in audits)
            for what, seconds in many.items():
                ratio = seconds / few[what]
                print(f"{name}, {what}: {seconds:.3f} s against {few[what]:.3f} s, {ratio:.1f} times")


if __name__ == "__main__":
    main()
