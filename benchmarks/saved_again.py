"""How many training images an export knows after they were saved again, and how many others it takes.

    python benchmarks/saved_again.py SUITE

SUITE is as for quality.py. Each line of output is JSON.
"""

import argparse
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from thawtune.trainables.data.decode.image import View, decode_to_view
from thawtune.trainables.data.fingerprints import fingerprints_of, matches
from thawtune.trainables.data.sources.folders import is_image_name
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.data.splits.similarity import THUMBNAIL_SIDE

CHANGES = {"quality 92": (92, 1.0), "quality 70": (70, 1.0), "resized to 70%": (92, 0.7)}


def images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if is_image_name(path.name))


def thumbnails(contents: list[bytes]) -> np.ndarray:
    return np.stack([decode_to_view(content, View(THUMBNAIL_SIDE, "stretch"))[0] for content in contents])


def saved_again(path: Path, quality: int, scale: float) -> bytes:
    image = Image.open(path).convert("RGB")
    image = image.resize((int(image.width * scale), int(image.height * scale)), Image.Resampling.LANCZOS)
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return content.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    for task in sorted(path.parent for path in parser.parse_args().suite.glob("*/test")):
        old = images_in(task / "train")
        entries = [Entry(str(path), "", digest=str(path)) for path in old]
        by_digest = fingerprints_of(entries, thumbnails([path.read_bytes() for path in old]))
        known = np.array(list(by_digest.values()), np.uint64)
        figures = {}
        for name, change in CHANGES.items():
            found = matches(thumbnails([saved_again(path, *change) for path in old]), known)
            figures[name] = round(float(found.mean()), 3)
        others = matches(thumbnails([path.read_bytes() for path in images_in(task / "val")]), known)
        print(
            json.dumps({"task": task.name} | figures | {"other images taken": int(others.sum())}), flush=True
        )


if __name__ == "__main__":
    main()
