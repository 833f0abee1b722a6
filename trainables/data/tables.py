"""Lists the images that a CSV or TSV file names."""

import csv
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from thawtune.spaces.errors import InputError, some, suggest
from thawtune.spaces.section import plain_word
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.folders import is_image_name
from thawtune.trainables.data.listing import MAX_IMAGES, SPLIT_NAMES, Entry, Listing, composed

TABLE_SUFFIXES = (".csv", ".tsv")
_HEADER_WITHIN = 30  # rows; a spreadsheet may have a title above its header
# For each role, tiers of usual names. A later tier counts only if no column has a name from an earlier one.
_USUAL_NAMES = {
    "image": (
        "path filepath filepaths imagepath imgpath",
        "filename file image imagename imagefile img",
        "imageid idcode id",
    ),
    "label": ("label labels", "class classname category target species breed diagnosis"),
    "split": ("split", "set subset dataset"),
    "group": ("group groupid",),
}
_NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null")


def list_table(path: str, data: Data) -> Listing:
    try:
        delimiter, header_line, header = _find_header(path, data)
        columns = _columns(path, header, data)
        rows = [
            (line, _cells(path, line, row, len(header), columns))
            for line, row in itertools.islice(_rows(path, delimiter), MAX_IMAGES + _HEADER_WITHIN)
            if line > header_line and row != header
        ]
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table: {error}. Check its quotation marks.") from None
    if not 0 < len(rows) <= MAX_IMAGES:
        raise InputError(f"{path}: a table needs 1 to {MAX_IMAGES:,} rows below its header.")
    find = _image_finder(path, data, [cells["image"] for _, cells in rows[:: max(1, len(rows) // 50)]])
    listing = Listing("decoded")
    seen: dict[str, tuple[int, Entry]] = {}
    for line, cells in rows:
        entry = _entry(f"{path}, line {line}", cells, find)
        first_line, first = seen.setdefault(entry.location, (line, entry))
        if first != entry:
            raise InputError(f"{path}: lines {first_line} and {line} disagree about {cells['image']}.")
    if len(seen) < len(rows):
        listing.warnings.append(f"{path}: {len(rows) - len(seen)} repeated rows are counted once.")
    listing.entries = [entry for _, entry in seen.values()]
    _check_spellings(path, {entry.label for entry in listing.entries})
    return listing


def _rows(path: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any("\0" in cell for cell in cells):
                raise InputError(f"{path}, line {reader.line_num}: a NUL byte. Save it as CSV UTF-8.")
            if any(cells):
                yield reader.line_num, cells


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _named(header: list[str], role: str, data: Data) -> list[int]:
    given = getattr(data, f"{role}_field")
    for names in [[_bare(given)]] if given else [tier.split() for tier in _USUAL_NAMES[role]]:
        if found := [index for index, name in enumerate(header) if _bare(name) in names]:
            return found
    return []


def _find_header(path: str, data: Data) -> tuple[str, int, list[str]]:
    candidates = [
        (delimiter, line, row)
        for delimiter in ",\t;|"
        for line, row in itertools.islice(_rows(path, delimiter), _HEADER_WITHIN)
        if sum(map(bool, row)) > 1
    ]
    if not candidates:
        raise InputError(f"{path}: a table needs a column of image paths and a column of labels.")
    return max(candidates, key=lambda c: (sum(bool(_named(c[2], r, data)) for r in _USUAL_NAMES), -c[1]))


def _columns(path: str, header: list[str], data: Data) -> dict[str, int]:
    columns = {}
    for role in _USUAL_NAMES:
        found, given = _named(header, role, data), getattr(data, f"{role}_field")
        if len(found) > 1:
            names = " and ".join(f"'{header[index]}'" for index in found)
            raise InputError(f"{path}: {names} could each be the {role} column. Set data.{role}_field.")
        if given and not found and (role, given.lower()) not in (("split", "none"), ("group", "none")):
            raise InputError(f"data.{role}_field: {path} has no column '{given}'. {suggest(given, header)}")
        if found:
            columns[role] = found[0]
    spare = [index for index, name in enumerate(header) if name and index not in columns.values()]
    if "image" in columns and "label" not in columns and len(spare) == 1:
        columns["label"] = spare[0]
    for role in ("image", "label"):
        if role not in columns:
            raise InputError(
                f"{path}: no {role} column among {some(header, 12)}. "
                f"Start the file with a header such as `path,label`, or set data.{role}_field."
            )
    return columns


def _cells(path: str, line: int, row: list[str], width: int, columns: dict[str, int]) -> dict[str, str]:
    if any(row[width:]):
        raise InputError(f"{path}, line {line}: more cells than the header has. Quote text with a separator.")
    return {role: row[index] if index < len(row) else "" for role, index in columns.items()}


def _entry(where: str, cells: dict[str, str], find: Callable[[str], str]) -> Entry:
    if not cells["image"] or cells["label"].lower() in _NO_LABEL:
        raise InputError(f"{where}: the row needs an image and a label. Fill it in or remove it.")
    if "\n" in cells["image"] + cells["label"]:
        raise InputError(f"{where}: a cell runs over several lines. Check its quotation marks.")
    split = SPLIT_NAMES.get(plain_word(cells.get("split", "train")))
    if split is None:
        raise InputError(
            f"{where}: the split must be train, val or test; got '{cells['split']}'. "
            "If that column is no split, set data.split_field: none."
        )
    # A spreadsheet or pandas may have turned the number 3 into 3.0.
    label, group = (re.sub(r"^(-?\d+)[.,]0+$", r"\1", cells.get(role, "")) for role in ("label", "group"))
    return Entry(find(cells["image"]), composed(label), split, composed(group).casefold())


def _check_spellings(path: str, labels: set[str]) -> None:
    spelt: dict[str, str] = {}
    for label in sorted(labels):
        other = spelt.setdefault(" ".join(label.casefold().split()), label)
        if other != label:
            raise InputError(f"{path}: are the labels '{other}' and '{label}' one class? Spell them alike.")


def _image_finder(path: str, data: Data, samples: list[str]) -> Callable[[str], str]:
    """Finds a cell's file. Kaggle's tables leave out the folder, and often the extension."""

    @functools.cache
    def loosely_named(folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in filter(is_image_name, os.listdir(folder) if os.path.isdir(folder) else ()):
            for key in (name, os.path.splitext(name)[0]):
                names.setdefault(composed(key).casefold(), []).append(name)
        return names

    def find(root: str, cell: str) -> str:
        exact = os.path.normpath(os.path.join(root, cell.replace("\\", "/")))
        if os.path.isfile(exact):
            return exact
        folder, name = os.path.split(exact)
        near = loosely_named(folder).get(composed(name).casefold(), [])
        if len(near) > 1:
            raise InputError(f"{path}: '{cell}' could be {' or '.join(sorted(near))}. Give the whole name.")
        return os.path.join(folder, near[0]) if near else exact

    table = Path(path)
    beside = ("", table.stem, f"{table.stem}_images", "images", "train", "train_images")
    roots = [data.images] if data.images else [str(table.parent / name) for name in beside]
    hits = {root: sum(os.path.isfile(find(root, cell)) for cell in samples) for root in roots}
    root = max(roots, key=hits.__getitem__)
    if not hits[root]:
        raise InputError(f"{path}: '{samples[0]}' is not in {root}. Set data.images to the images' folder.")
    return functools.partial(find, root)
