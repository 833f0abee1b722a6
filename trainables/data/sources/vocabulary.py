"""What the names of folders and files say about their images."""

import functools
import os
import re
from collections.abc import Collection

from thawtune.trainables.data.sources.listing import SPLIT_NAMES

# The widest first. Images that share one of these are too alike to stand on both sides of a split.
ORIGINS = ("patient", "subject", "participant", "person", "case", "lesion", "study", "slide", "video")
_FILLERS = {"set", "files", "data", "dataset", "images", "image", "imgs", "img", "photos", "pictures"}
_NO_CLASS = {"split", "unlabeled", "unlabelled", "unsorted", "jpeg", "jpg", "png", "jpegimages"}
_PARTS = {"fold", "part", "batch", "shard", "chunk", "split", "images"}
_MASKS = {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "groundtruth"}
_BESIDE_PHOTOS = {*_MASKS, "truth", "labels", "annotations", "thumbnails", "thumbs"}
_MASK_ENDING = re.compile(rf"[\s._-]+(?:{'|'.join(_MASKS)})(?:[\s._-]*\d{{1,2}})?$", re.IGNORECASE)


def words(name: str) -> list[str]:
    """Return a name's words in lower case, without numbers: `TrainSet_2` has train and set."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", re.sub(r"\b(train|val|valid|test)(set|data)", r"\1 \2", spaced))


@functools.lru_cache(4096)
def is_filler(name: str) -> bool:
    """Return whether a name, such as `images`, names no class."""
    return bool(words(name)) and set(words(name)) <= _FILLERS | _NO_CLASS


def splits_named(names: Collection[str]) -> dict[str, str]:
    """Return the split of each name that has one. `seg_train` has it only beside such as `seg_test`."""
    found = {}
    for name in names:
        splits = [SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES]
        if len(splits) == 1:
            found[name] = (
                splits[0],
                tuple(w for w in words(name) if w not in {*SPLIT_NAMES, *_FILLERS, "split"}),
            )
    pairs = set(found.values())
    return {
        name: split
        for name, (split, rest) in found.items()
        if not rest or any((other, rest) in pairs for other in {"train", "val", "test"} - {split})
    }


def are_numbered(names: Collection[str]) -> bool:
    """Return whether they differ in nothing but a number."""
    return len({tuple(words(name)) for name in names}) == 1 and all(re.search(r"\d", n) for n in names)


def are_parts(names: Collection[str]) -> bool:
    """Return whether these are parts of a whole, such as `part_1` and `part_2`, or `images` and `masks`."""
    if are_numbered(names) and _PARTS & set(words(min(names))):
        return True
    return any(map(is_filler, names)) and all(is_filler(n) or _BESIDE_PHOTOS & set(words(n)) for n in names)


@functools.lru_cache(4096)
def is_beside_photos(folder: str) -> bool:
    """Return whether a folder is named for masks or for other copies of the photos."""
    return bool(_BESIDE_PHOTOS & set(words(folder)[-1:]))


def photo_stem(name: str) -> tuple[str, bool]:
    """Return a file's name without its extension and any ending such as `_mask`, and whether it had one."""
    stem, endings = _MASK_ENDING.subn("", os.path.splitext(name)[0])
    return stem.casefold(), bool(endings)
