"""Names the numbers of a list by the `classes.txt` that lies beside it."""

import os
import re

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.trainables.data.sources import vocabulary
from thawtune.trainables.data.sources.folders import is_image_name, other_children
from thawtune.trainables.data.sources.labels import rename_labels
from thawtune.trainables.data.sources.listing import ClassFile, Listing
from thawtune.trainables.data.sources.table_formats.text import filled_lines

_NAMES = ("classes", "classnames", "classlist", "synsets", "categories", "labels", "labelnames")
_MAX_BYTES = 10**7
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})[\s,;:=]+(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.*[^\s,;:=])[\s,;:=]+(?P<number>\d{1,9})")
_MAX_LINE = 300


def _lines(path: str) -> list[str]:
    try:
        lines = [text for _, text in filled_lines(path) if not text.startswith("#")]
    except UnicodeError:
        raise InputError(f"{path}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    if path.lower().endswith(".csv"):  # further columns describe the class
        lines = [",".join(filter(None, re.split("[,;\t]", text)[:2])) for text in lines]
    return [normalize_unicode(text[:_MAX_LINE]) for text in lines if text]


def find_class_file(list_path: str) -> ClassFile | None:
    """Return the file of class names beside a list. Some tools call it `labels.txt`."""
    for folder in vocabulary.folders_around(list_path):
        for file in other_children(folder):
            stem, suffix = os.path.splitext(file.name.lower())
            is_named = re.sub(r"[\W_]", "", stem) in _NAMES and suffix in (".txt", ".csv", ".names")
            if not is_named or os.path.samefile(file.path, list_path) or file.stat().st_size > _MAX_BYTES:
                continue
            lines = _lines(file.path)
            if lines and not any(map(is_image_name, re.split(r"[\s,;|:\"]", " ".join(lines)))):
                return ClassFile(file.name, lines)
    return None


def _numbered(lines: list[str]) -> dict[int, str] | None:
    """Return the names by number, if the lines count from 0 or 1. Lines above them are a title."""
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = list(map(pattern.fullmatch, lines))
        found = [match for match in matches if match]
        names = {int(match["number"]): match["name"].strip("\"' ") for match in found}
        are_last = len(found) > len(lines) / 2 and all(matches[-len(found) :])
        if (
            are_last
            and min(names) <= 1
            and max(names) - min(names) + 1 == len(set(names.values())) == len(found)
        ):
            return dict(sorted(names.items()))
    return None


def _by_position(file: ClassFile, numbers: set[int]) -> dict[int, str]:
    """Count the lines from 0 or from 1. Only the highest label tells which, and that no line is a title."""
    start = max(numbers) - len(file.lines) + 1
    if start not in (0, 1) or min(numbers) < start or (start == 0 and min(numbers) > 0):
        raise InputError(
            f"{file.name} has {len(file.lines):,} lines, but the labels go from {min(numbers)} to "
            f"{max(numbers)}, so it is unclear which name each has. Write the number before each name, as in "
            f"`{min(numbers)} {file.lines[0]}`, or list the names from 0 on under data.classes."
        )
    return dict(enumerate(file.lines, start))


def names_by_class_file(listing: Listing, labels: set[str]) -> dict[str, str]:
    """Return the name of each label if all are numbers, and give the listing the file's order of names."""
    file = listing.class_file
    if file is None or not labels or not all(map(str.isdecimal, labels)) or labels <= set(file.lines):
        return {}
    numbers = set(map(int, labels))
    names = _numbered(file.lines) or _by_position(file, numbers)
    if unnamed := sorted(numbers - names.keys()):
        raise InputError(f"{file.name} has no name for the labels {first_few(unnamed)}.")
    if len(set(names.values())) < len(names):
        raise InputError(f"{file.name} gives two numbers the same name. Give each a name of its own.")
    listing.classes = list(names.values())
    listing.warnings.append(
        f"The classes are named by {file.name}: {min(numbers)} is '{names[min(numbers)]}'."
    )
    return {label: names[int(label)] for label in labels}


def name_by_class_file(listing: Listing) -> None:
    """Replace the labels by their names. It is done once, for all splits together."""
    rename_labels(listing, names_by_class_file(listing, {entry.label for entry in listing.entries}), None)
