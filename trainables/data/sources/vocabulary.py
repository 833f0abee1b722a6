"""What the names of folders and files say about their images."""

import functools
import os
import re
from collections.abc import Collection, Iterable

from thawtune.trainables.data.sources.listing import SPLIT_NAMES

# The widest first. Images that share one of these are too alike to stand on both sides of a split.
ORIGINS = ("patient", "subject", "participant", "person", "case", "lesion", "study", "slide", "video")
_FILLERS = {"set", "files", "data", "dataset", "images", "image", "imgs", "img", "photos", "pictures"}
_NO_CLASS = {"split", "unlabeled", "unlabelled", "unsorted", "jpeg", "jpg", "png", "jpegimages"}
_PARTS = {"fold", "part", "batch", "shard", "chunk", "split", "images"}
_MASKS = {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "groundtruth"}
_BESIDE_PHOTOS = {*_MASKS, "truth", "labels", "annotations", "thumbnails", "thumbs"}
# Of files and folders beside the images.
_LABELS = {"label", "labels", "annotation", "annotations", "tags", "metadata", "groundtruth", "truth", "gt"}
_ANNOTATIONS = {*_LABELS, "meta", "lists", "splits", "xml", "xmls"}
_NO_LABELS = {
    *("partition", "fold", "folds", "box", "boxes", "bbox", "bboxes", "landmarks", "sizes", "captions"),
    *("submission", "predictions", "audit"),
}
_PROSE = {"readme", "license", "licence", "copyright", "credits", "attribution", "changelog", "requirements"}
_MASK_ENDING = re.compile(rf"[\s._-]+(?:{'|'.join(_MASKS)})(?:[\s._-]*\d{{1,2}})?$", re.IGNORECASE)


def words(name: str) -> list[str]:
    """Return a name's words in lower case, without numbers: `TrainSet_2` has train and set."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", re.sub(r"\b(train|val|valid|test)(set|data)", r"\1 \2", spaced))


@functools.lru_cache(4096)
def is_filler(name: str) -> bool:
    """Return whether a name, such as `images`, names no class."""
    return bool(words(name)) and set(words(name)) <= _FILLERS | _NO_CLASS


def names_no_class(name: str) -> bool:
    return is_filler(name) or bool(splits_named([name]))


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


@functools.lru_cache(4096)
def is_masks(folder: str) -> bool:
    """Return whether a folder's whole name says masks or the like. `with_mask` may be a class."""
    return len(words(folder)) == 1 and is_beside_photos(folder)


def photo_stem(name: str) -> tuple[str, bool]:
    """Return a file's name without its extension and any ending such as `_mask`, and whether it had one."""
    stem, endings = _MASK_ENDING.subn("", os.path.splitext(name)[0])
    return stem.casefold(), bool(endings)


def may_name_masks(names: Iterable[str]) -> bool:
    """Return False if none of these files' names has an ending such as `_mask`. It is quick."""
    text = "/".join(names).lower()
    return any(word in text for word in _MASKS)


def _stem_words(path: str) -> list[str]:
    return words(os.path.splitext(os.path.basename(path))[0])


def split_of_file(path: str) -> str | None:
    """Return the split that a file such as `instances_val2017.json` is named for, if it is just one."""
    names = SPLIT_NAMES | {"trainval": "train"}
    splits = {names[word] for word in _stem_words(path) if word in names}
    return splits.pop() if len(splits) == 1 else None


def is_prose(path: str) -> bool:
    return not _PROSE.isdisjoint(_stem_words(path))


def is_named_as_other(path: str) -> bool:
    """Return whether a file's name says that it has something other than labels for each image."""
    return not _NO_LABELS.isdisjoint(_stem_words(path))


def is_named_as_labels(path: str) -> bool:
    says_labels = not _LABELS.isdisjoint(_stem_words(path)) or split_of_file(path) is not None
    return says_labels and not is_named_as_other(path)


def holds_annotations(folder_name: str) -> bool:
    return bool(words(folder_name)) and set(words(folder_name)) <= _ANNOTATIONS


def folders_around(path: str) -> list[str]:
    """Return a label file's folder. If that is one such as `annotations`, the folder above it comes first."""
    folder = path if os.path.isdir(path) else os.path.dirname(path) or "."
    if holds_annotations(os.path.basename(folder)):
        return [os.path.dirname(folder) or ".", folder]
    return [folder]
