"""Writes a sample of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017; MIT licence) as class folders.

    python benchmarks/fashion_sample.py FOLDER_WITH_THE_IDX_FILES OUT

Debian's dataset-fashion-mnist has the files. Per class, in file order: 100 to train, 50 to validate and
200 to test on.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ("top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
SPLITS = {"train": slice(0, 100), "val": slice(100, 150), "test": slice(150, 350)}


def main(source: Path, out: Path) -> None:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=header)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("train-labels-idx1-ubyte.gz", 8)
    for label, name in enumerate(CLASSES):
        for split, part in SPLITS.items():
            (out / split / name).mkdir(parents=True)
            for index in np.flatnonzero(labels == label)[part]:
                Image.fromarray(images[index]).save(out / split / name / f"{index:05}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
