"""Every image that a sweep was given, and the use that it made of it.

A resume takes its split from here, so that it does not depend on finding the same groups again.
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thawtune.search.store.fingerprint_list import stored_fingerprints
from thawtune.search.store.records import Refit, SweepRecord, Trial
from thawtune.spaces.errors import DamagedFileError, first_few
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.loaders.split import group_numbers, limited_ids
from thawtune.trainables.data.seen_images import SeenImages, short_hashes
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.splits.partition import Partition
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.models.info import INPUTS

_FILE = "inputs/images.json"
_ADDED_FILE = "inputs/added_images.json"  # from a sample's reserve, in the order in which they are used
# The groups are also stored alone, since every view of a score needs them.
_GROUPS_FILE = "inputs/groups.json"


class ListedImage(NamedTuple):
    name: str  # from the folder that data.path is or lies in
    digest: str
    label: str
    given_split: str
    use: str  # train, val, test, unscored or unused
    group: str
    is_readable: bool

    @property
    def content(self) -> tuple[str, str, str]:
        """What has to stay the same. A file may be renamed."""
        return self.digest, self.label, self.given_split


def _relative_name(entry: Entry, root: str | None) -> str:
    if root is None or not os.path.isabs(entry.shown):
        return entry.shown
    for start in (f"{root}/", f"{root}#", f"{os.path.dirname(root)}/"):
        if entry.shown.startswith(start):
            return entry.shown.removeprefix(start)
    return os.path.relpath(entry.shown, root)


def _listed(entry: Entry, root: str | None, use: str, is_readable: bool) -> ListedImage:
    name = _relative_name(entry, root)
    return ListedImage(name, entry.digest, entry.label, entry.split, use, entry.group, is_readable)


class ImageList(NamedTuple):
    """The images of each split stand in its order."""

    images: list[ListedImage]

    @classmethod
    def of(cls, listing: Listing, catalog: Catalog, root: str | None) -> "ImageList":
        uses = {name: split.entries for name, split in catalog.splits.items()}
        uses["unscored"] = catalog.unscored
        used = {(entry.name, entry.split) for entries in uses.values() for entry in entries}
        uses["unused"] = [entry for entry in listing.entries if (entry.name, entry.split) not in used]
        return cls(
            [
                _listed(entry, root, use, entry.name not in catalog.skipped)
                for use, entries in uses.items()
                for entry in entries
            ]
        )

    @classmethod
    def of_added(cls, entries: Sequence[Entry], root: str | None) -> "ImageList":
        return cls([_listed(entry, root, "train", True) for entry in entries])

    @classmethod
    def read(cls, folder: Folder, name: str = _FILE) -> "ImageList | None":
        with contextlib.suppress(FileNotFoundError, DamagedFileError), if_damaged(DamagedFileError()):
            return cls([ListedImage(*row) for row in read_json(folder, name, "image list")["images"]])
        return None

    @classmethod
    def read_added(cls, folder: Folder) -> "ImageList | None":
        return cls.read(folder, _ADDED_FILE)

    def _write(self, folder: Folder, name: str) -> None:
        folder.write(name, json.dumps({"format": VERSIONS["image list"], "images": self.images}).encode())

    def store_added(self, folder: Folder) -> None:
        self._write(folder, _ADDED_FILE)

    def store(self, folder: Folder) -> None:
        self._write(folder, _FILE)
        groups = {use: numbers for use in ("val", "test") if (numbers := self._group_numbers(use))}
        if groups:
            folder.write(_GROUPS_FILE, json.dumps({"format": VERSIONS["image list"]} | groups).encode())

    def _group_numbers(self, use: str) -> list[int] | None:
        """Return the group of each sample id, or None if no two of these images are related."""
        numbers: list[int] = group_numbers(image.group for image in self.used_for(use)).tolist()
        return numbers if len(set(numbers)) < len(numbers) else None

    def name_test(self, root: str | None) -> Callable[[Entry], bool]:
        """Return a function that says whether an entry has the name of one of these images."""
        names = {(image.name, image.given_split) for image in self.images}
        ends = {name.rpartition("/")[2].rpartition("#")[2] for name, _ in names}

        def is_listed(entry: Entry) -> bool:
            is_likely = entry.shown.rpartition("/")[2].rpartition("#")[2] in ends  # which is quick
            return is_likely and (_relative_name(entry, root), entry.split) in names

        return is_listed

    def used_for(self, use: str) -> list[ListedImage]:
        return [image for image in self.images if image.use == use and image.is_readable]

    def parts(self, entries: Sequence[Entry], root: str | None) -> Partition | str:
        """Return the entries as the sweep split them. If they are other images, return what differs."""
        waiting: dict[tuple[str, str, str], dict[str, Entry]] = defaultdict(dict)  # by content, then by name
        for entry in entries:
            waiting[entry.digest, entry.label, entry.split][_relative_name(entry, root)] = entry
        found = [waiting[image.content].pop(image.name, None) for image in self.images]
        by_use = defaultdict(list)
        gone = []
        for image, same in zip(self.images, found, strict=True):
            if same is None and not waiting[image.content]:
                gone.append(image.name)
                continue
            entry = same or waiting[image.content].popitem()[1]  # it was renamed
            by_use[image.use].append(entry._replace(group=image.group))
        new = [name for twins in waiting.values() for name in twins]
        if not gone and not new:
            return Partition(by_use["train"], by_use["val"], by_use["test"], by_use["unscored"], [], [])
        changed = set(gone) & set(new)
        kinds = {"added": set(new) - changed, "removed": set(gone) - changed, "changed": changed}
        return "; ".join(
            f"{len(names):,} {kind} ({first_few(sorted(names), 3)})" for kind, names in kinds.items() if names
        )


def stored_groups(folder: Folder, split: str) -> np.ndarray | None:
    """Return a number for each sample id, which relatives share. None if the split has no relatives."""
    with contextlib.suppress(FileNotFoundError, DamagedFileError), if_damaged(DamagedFileError()):
        numbers = read_json(folder, _GROUPS_FILE, "image list").get(split)
        return None if numbers is None else np.array(numbers)
    return None


def _trained_images(
    folder: Folder, record: SweepRecord, images: ImageList, limit: int | None
) -> list[ListedImage]:
    """Return the training images of a `train_limit`, in the order of their ids."""
    trained = images.used_for("train")
    if limit is not None and limit < len(trained):
        strata = record.problem.strata(record.problem.encode([image.label for image in trained]))
        return [trained[sample] for sample in limited_ids(strata, limit)]
    if limit is not None and (added := ImageList.read_added(folder)) is not None:
        return trained + added.images[: limit - len(trained)]
    return trained


def stored_joint_groups(folder: Folder, record: SweepRecord, limit: int | None) -> np.ndarray | None:
    """Return `stored_groups` for scores in which the validation images' ids follow the training images'."""
    if (images := ImageList.read(folder)) is None:
        return None
    joint = _trained_images(folder, record, images, limit) + images.used_for("val")
    return group_numbers(image.group for image in joint) if any(image.group for image in joint) else None


def stored_seen_images(
    folder: Folder, record: SweepRecord, trial: Trial, refit: Refit | None
) -> SeenImages | None:
    """Return the images that shaped a trial's model or its refit.

    None if the run folder does not list them.
    """
    if (images := ImageList.read(folder)) is None:
        return None
    limit = trial.full_config.train_limit if refit is None else refit.train_limit
    trained = _trained_images(folder, record, images, limit)
    validated = images.used_for("val")
    if refit is not None:
        trained = trained + validated
        validated = []
    groups = {image.group for image in trained} - {""}
    related = [image for image in images.images if image.use == "unscored" or image.group in groups]
    # Sorted, since a split's own order would tell each image's label.
    seen = SeenImages(
        *(np.sort(short_hashes(image.digest for image in part)) for part in (trained, validated, related))
    )
    seen = seen._replace(fingerprints=stored_fingerprints(folder, np.union1d(seen.trained, seen.related)))
    continues_export = record.earlier is not None and record.earlier.is_continued_by(trial.full_config)
    earlier = SeenImages.read(Folder(folder / INPUTS)) if continues_export else None
    if earlier is None:
        return seen
    return seen._replace(
        trained=np.union1d(seen.trained, earlier.trained),
        related=np.union1d(seen.related, earlier.related),
        fingerprints=np.union1d(seen.fingerprints, earlier.fingerprints),
    )
