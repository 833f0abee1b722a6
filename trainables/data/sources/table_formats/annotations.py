"""Makes a table of what an annotation tool says of each image."""

from collections.abc import Iterable
from typing import NamedTuple

from thawtune.trainables.data.sources.listing import SPLIT_NAMES, NoLabelsError
from thawtune.trainables.data.sources.table import Table


class AnnotatedImage(NamedTuple):
    name: str
    labels: list[str]  # of its tags or objects; several objects may have the same
    split: str = ""


def annotations_table(path: str, images: Iterable[AnnotatedImage]) -> Table:
    """Return a row for each label of each image. Splits count only if every labelled image has one."""
    table = Table(path, ["path", "label", "split"], [], unit="image", kind="annotations")
    for number, image in enumerate(images, 1):
        if not image.labels:
            table.unlabelled.append((number, [image.name, "", image.split]))
        for label in dict.fromkeys(image.labels):
            table.rows.append((number, [image.name, label, image.split]))
    if not table.rows:
        raise NoLabelsError(f"{path}: no image has a label.")
    splits = {split.lower() for split in table.column(2)}
    if not splits <= SPLIT_NAMES.keys():
        table.header[2] = ""
        if len(splits) > 1:
            table.notes.append(f"The subsets of {path} are not used, as not all are train, val or test.")
    else:
        table.unlabelled = [
            (number, [name, "", split if split.lower() in SPLIT_NAMES else "train"])
            for number, (name, _, split) in table.unlabelled
        ]
    return table
