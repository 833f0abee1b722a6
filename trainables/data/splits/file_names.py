"""What file names say about the photo or the recording that an image comes from.

Each function gives a key for each image, or None. Images with equal keys belong together.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from thawtune.trainables.data.sources.listing import Entry

Keys = list[Hashable | None]

_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+$")
_AUGMENTOR = re.compile(r"^.*_original_(.+)\.[a-z]+_[0-9a-f-]{36}$")
_CHANGES = (
    r"aug(mented|mentation)?|[hv]?flip(ped|lr|ud|[hv])?|mirror(ed)?|rot(ated?|ation)?|blur(red)?|nois[ey]"
    r"|bright(ness|er)?|darker|contrast|crop(ped)?|zoom(ed)?|shear(ed)?|shift(ed)?|resized|edited|copy|orig(inal)?"
)
_ENDING_OF_A_COPY = re.compile(rf"([ _.-]+({_CHANGES})([ _-]*\(?\d{{1,3}}\)?)?){{1,6}}$")
_START_OF_A_COPY = re.compile(r"^(aug(mented)?([_-]?\d{1,2}(?=[_-]))?|flipped|rotated|copy of)[ _-]+")
_FRAME = re.compile(r"(?:(?<![a-z])(?:frame|frm)s?|[._](?:mp4|avi|mov|mkv|webm))[ _.#-]*(\d+)$")
# A class's only recording is cut into this many segments.
_SEGMENTS = 5
_NEARLY_ALL = 0.9


class _Name(NamedTuple):
    folder: str
    stem: str  # in lower case


def _name(entry: Entry) -> _Name:
    folder, file = os.path.split(entry.member.partition(" row 0")[0] or entry.location)
    is_sample_key = bool(entry.member) and entry.location.lower().endswith(".tar")  # it has no extension
    return _Name(folder, (file if is_sample_key else os.path.splitext(file)[0]).lower())


def _scoped(keys: Keys, names: Sequence[_Name]) -> Keys:
    """Make keys distinct by folder if one file name occurs in two folders, since each then counts anew."""
    uses = Counter((key, name.stem) for key, name in zip(keys, names, strict=True) if key is not None)
    repeated = {key for (key, _), count in uses.items() if count > 1}
    return [(key, name.folder) if key in repeated else key for key, name in zip(keys, names, strict=True)]


def _source_photo(stem: str) -> str:
    stem = _ROBOFLOW.sub("", _AUGMENTOR.sub(r"\1", stem))
    return _ENDING_OF_A_COPY.sub("", _START_OF_A_COPY.sub("", stem))


def photo_keys(entries: Sequence[Entry]) -> Keys:
    """Give `a.jpg` one key with copies such as `a_jpg.rf.HASH.jpg`, `a_flip.jpg` and `a - Copy.jpg`."""
    names = [_name(entry) for entry in entries]
    sources = [(entry.label, _source_photo(name.stem)) for entry, name in zip(entries, names, strict=True)]
    sizes = Counter(sources)
    class_sizes = Counter(entry.label for entry in entries)
    originals = {source for source, name in zip(sources, names, strict=True) if source[1] == name.stem}
    copied = set()
    for source, name in zip(sources, names, strict=True):
        label, stem = source
        # `apple_rot_1` and `apple_rot_2` are no copies of one photo called `apple`.
        is_one_photo = source in originals or re.search(r"\d", stem) or ".rf." in name.stem
        if stem != name.stem and is_one_photo and 2 * sizes[source] <= class_sizes[label]:
            copied.add(source)
    return _scoped([source if source in copied else None for source in sources], names)


def recording_keys(entries: Sequence[Entry], cuts: bool = True) -> tuple[Keys, set[str]]:
    """Give frames such as `clip3_frame_0012.jpg` the key of their recording. `IMG_0012.jpg` names none.

    A class that is nearly all one recording could not be validated. With `cuts`, its frames are keyed by
    their stretch of time instead, and such classes are returned too.
    """
    names = [_name(entry) for entry in entries]
    keys: Keys = [None] * len(entries)
    frame_numbers = {}
    for index, name in enumerate(names):
        stem = _source_photo(name.stem)
        if found := _FRAME.search(stem):
            keys[index] = stem[: found.start()].strip(" _.-") or ("folder", name.folder)
            frame_numbers[index] = int(found[1])
    keys = _scoped(keys, names)

    frames = defaultdict(list)
    for index in sorted(frame_numbers, key=frame_numbers.__getitem__):
        frames[entries[index].label, keys[index]].append(index)
    class_sizes = Counter(entry.label for entry in entries)
    cut_classes = set()
    for (label, recording), indexes in frames.items():
        if cuts and len(indexes) > max(1, _NEARLY_ALL * class_sizes[label]):
            cut_classes.add(label)
            for place, index in enumerate(indexes):
                keys[index] = (recording, label, entries[index].split, _SEGMENTS * place // len(indexes))
    return keys, cut_classes
