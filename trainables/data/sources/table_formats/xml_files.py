"""Reads CVAT's XML file, and a folder of Pascal VOC's XML files."""

import os
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.folders import walk
from thawtune.trainables.data.sources.listing import ProgressTicker
from thawtune.trainables.data.sources.table import MAX_TABLE_BYTES, Table
from thawtune.trainables.data.sources.table_formats.annotations import AnnotatedImage, annotations_table
from thawtune.trainables.data.sources.table_formats.text import filled_lines


def _elements(path: str) -> Iterator[Element]:
    """Yield each element as it ends, and so the root last."""
    if os.path.getsize(path) > MAX_TABLE_BYTES:
        raise InputError(f"{path}: an XML file may have {MAX_TABLE_BYTES:,} bytes.")
    try:
        with open(path, "rb") as file:
            for _, element in ElementTree.iterparse(file):
                yield element
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not readable XML: {error}.") from None


def read_cvat(path: str, data: Data, most: int) -> Table:
    """The labels are the images' tags or, in a file without any, those of their shapes."""
    tagged = []
    drawn = []
    for element in _elements(path):
        if element.tag != "image" or "name" not in element.attrib:
            continue
        name = element.attrib["name"]
        subset = element.get("subset", "")
        marks = [(child.tag, child.attrib["label"].strip()) for child in element if "label" in child.attrib]
        tagged.append(AnnotatedImage(name, [label for kind, label in marks if kind == "tag"], subset))
        drawn.append(AnnotatedImage(name, [label for _, label in marks], subset))
        element.clear()
    if not tagged:
        raise InputError(f"{path}: this is not CVAT's format for images. For Pascal VOC, give the folder.")
    return annotations_table(path, tagged if any(image.labels for image in tagged) else drawn)


def _image_sets(annotations: str) -> dict[str, str]:
    """Return the split of each image that VOC's `ImageSets/Main` lists."""
    folder = os.path.join(os.path.dirname(annotations), "ImageSets", "Main")
    splits: dict[str, str] = {}
    # `trainval` comes first, so that `val` takes its images out of it.
    for name, split in (("trainval", "train"), ("train", "train"), ("val", "val"), ("test", "test")):
        path = os.path.join(folder, f"{name}.txt")
        if os.path.isfile(path):
            splits |= {text: split for _, text in filled_lines(path)}
    return splits


def read_voc(folder: str, data: Data, most: int) -> Table:
    """An image is named as its XML file is. The `filename` within is often from before a renaming."""
    splits = _image_sets(folder)
    images = []
    ticker = ProgressTicker(f"Reading {folder}")
    for path in walk(folder):
        name, suffix = os.path.splitext(os.path.relpath(path, folder))
        if suffix.lower() != ".xml":
            continue
        *_, root = _elements(path)
        if root.tag == "annotation":
            labels = [(label.text or "").strip() for label in root.iterfind("object/name")]
            images.append(AnnotatedImage(name, labels, splits.get(name, "train") if splits else ""))
        ticker.at(len(images))
    return annotations_table(folder, images)
