"""Reads a map-style Dataset once into a file of PNG images, which then stands in for it."""

import dataclasses
import io
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from thawtune.spaces.cache_folder import cache_folder
from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.plan import digest
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode import rgb
from thawtune.trainables.data.decode.arrays import array_to_image
from thawtune.trainables.data.decode.image import UnreadableError, shrink, upright_rgb
from thawtune.trainables.data.sources.listing import MAX_IMAGES, Entry, Listing, ProgressTicker
from thawtune.trainables.data.sources.stored_labels import label_text, new_listing
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.node_cache import make_room
from thawtune.trainables.io.storage import Folder

STORED_INDEX = "inputs/dataset.json"
_STORED_IMAGES = "inputs/dataset.images"
_TRAIN_FLAG = {"train": {"train": True}, "test": {"train": False}}
_TRAIN_TEST = {split: {"split": split} for split in ("train", "test")}
_THREE_SPLITS = _TRAIN_TEST | {"val": {"split": "val"}}
TORCHVISION: dict[str, dict[str, dict[str, Any]]] = {
    **dict.fromkeys(("CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "KMNIST", "USPS"), _TRAIN_FLAG),
    **dict.fromkeys(("SVHN", "STL10", "Food101", "GTSRB"), _TRAIN_TEST),
    **dict.fromkeys(("Flowers102", "DTD", "FGVCAircraft"), _THREE_SPLITS),
    "OxfordIIITPet": {"train": {"split": "trainval"}, "test": {"split": "test"}},
    "Imagenette": {"train": {"split": "train"}, "val": {"split": "val"}},
    "EuroSAT": {"train": {}},
}


def _torchvision(data: Data) -> dict[str, Any]:
    import torchvision.datasets

    wanted = data.dataset.removeprefix("torchvision/").replace("-", "").replace("_", "").lower()
    name = next((name for name in TORCHVISION if name.lower() == wanted), None)
    if name is None:
        raise InputError(f"data.dataset: unknown data set '{data.dataset}'. {suggest(wanted, TORCHVISION)}")
    load = getattr(torchvision.datasets, name)
    try:
        return {s: load(data.path, download=data.download, **how) for s, how in TORCHVISION[name].items()}
    except (RuntimeError, OSError) as error:
        fix = f"The download failed: {error}" if data.download else "Set data.download: true to fetch it."
        raise InputError(f"data.dataset: {name} is not in {data.path}. {fix}") from None


def list_datasets(data: Data) -> Listing:
    sets = _torchvision(data) if isinstance(data.dataset, str) else {"train": data.dataset}
    sets |= {split: source for split in ("val", "test") if (source := getattr(data, split)) is not None}
    if any(isinstance(source, str) for source in sets.values()):
        raise InputError("data.val, data.test: with data.dataset, these must be Datasets too.")
    names = data.classes or _class_names(sets["train"], data.label_field or "label")
    listing = new_listing("decoded", names, data)
    make_room()
    with tempfile.NamedTemporaryFile(dir=cache_folder(), suffix=".partial") as file:
        for split, dataset in sets.items():
            for index, content, label, group in _samples(split, dataset, data):
                name = label_text(label, names, data, f"data.dataset: item {index} of the {split} split")
                member = f"{split}[{index:07}]"
                hashed = xxhash.xxh3_128_hexdigest(content)
                entry = Entry("", name, split, group, member, file.tell(), len(content), hashed)
                listing.entries.append(entry)
                file.write(content)
        file.flush()
        path = str(cache_folder() / f"dataset-{digest([entry.digest for entry in listing.entries])}.images")
        os.link(file.name, f"{file.name}.whole")
        os.replace(f"{file.name}.whole", path)
    listing.entries = [entry._replace(location=path) for entry in listing.entries]
    return listing


def _class_names(dataset: Any, label_field: Any) -> list[str] | None:
    """Return the class names that torchvision or Hugging Face's `datasets` keeps on a Dataset."""
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    classes = getattr(dataset, "classes", None)
    features = getattr(dataset, "features", None)
    if classes is None and isinstance(features, Mapping):
        feature = features.get(label_field)
        classes = getattr(getattr(feature, "feature", feature), "names", None)  # of a list, or of one label
    return None if classes is None else [str(c[0] if isinstance(c, tuple) else c) for c in classes]


def _samples(split: str, dataset: Any, data: Data) -> Iterator[tuple[int, bytes, Any, str]]:
    if len(dataset) > MAX_IMAGES:
        raise InputError(f"data.dataset: at most {MAX_IMAGES:,} images; got {len(dataset):,}.")
    ticker = ProgressTicker(f"Reading the {split} split", len(dataset))
    for index in range(len(dataset)):
        item = dataset[index]
        where = f"data.dataset: item {index} of the {split} split"
        try:
            is_dict = hasattr(item, "keys")
            picture = item[(data.image_field or "image") if is_dict else 0]
            if is_dict and len(data.label_fields) > 1:
                label = {key: item[key] for key in data.label_fields}
            else:
                label = item[(data.label_field or "label") if is_dict else 1]
        except (KeyError, IndexError, TypeError):
            raise InputError(f"{where} must be (image, label), or a dict with those keys.") from None
        has_group = is_dict and data.finds_groups and data.group_field in item
        group = str(np.asarray(item[data.group_field]).tolist()) if has_group else ""
        image = array_to_image(picture, where)
        try:
            content = _encoded(image, max(256, 2 * data.image_size), data.pages)
        except (UnreadableError, OSError, ValueError) as error:
            raise InputError(f"{where}: {error}.") from None
        yield index, content, label, group
        ticker.at(index)


def _encoded(image: Any, side: int, pages: tuple[int, ...] | None) -> bytes:
    """Encode an image as PNG. One of more than 8 bits keeps its numbers, as the data set sets their scale."""
    content = io.BytesIO()
    indexes = rgb.page_indexes(image, pages)
    samples = rgb.stored_samples(image)
    if samples is not None and (samples.ndim == 3 or indexes != [image.tell()]):
        image.fp.seek(0)  # Pillow cannot write these, so the file is kept as it is
        return bytes(image.fp.read())
    if samples is not None:
        shrink(Image.fromarray(samples.astype(np.float32)), side).save(content, "TIFF")
    else:
        shrink(upright_rgb(image, DecodeSpec(pages=pages)), side).save(content, "PNG", compress_level=1)
    return content.getvalue()


def store_listing(listing: Listing, folder: Folder) -> Listing:
    """Copy the images into a run folder, and return the listing that points there."""
    folder.upload(_STORED_IMAGES, listing.entries[0].location)
    entries = [entry[1:] for entry in listing.entries]
    index = {
        "format": VERSIONS["dataset"],
        "task": listing.task,
        "classes": listing.classes,
        "entries": entries,
    }
    folder.write(STORED_INDEX, json.dumps(index).encode())
    location = folder / _STORED_IMAGES
    stored = [entry._replace(location=location) for entry in listing.entries]
    return dataclasses.replace(listing, entries=stored, reserve=[])  # of a sample, the index has no more


def stored_listing(folder: Folder) -> Listing:
    try:
        with if_damaged(InputError(f"data.path: {folder / STORED_INDEX} is damaged.")):
            index = read_json(folder, STORED_INDEX, "dataset")
    except FileNotFoundError as error:
        raise InputError(f"data.path: {error} does not exist.") from None
    location = folder / _STORED_IMAGES
    entries = [Entry(location, *rest) for rest in index["entries"]]
    if (
        folder.sizes("inputs").get(os.path.basename(_STORED_IMAGES), 0)
        < entries[-1].offset + entries[-1].size
    ):
        raise InputError(f"{location} is missing or cut short. Copy the run folder's inputs/ again.")
    listing = Listing("decoded", entries, index["classes"])
    listing.restore_task(index)
    return listing
