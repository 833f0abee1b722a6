"""Reads a text file of rows: CSV and its kin, or a path and a label with spaces between them."""

import functools
import itertools
import os
import re

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode.image import SUFFIXES, UNSUPPORTED_SUFFIXES
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.cells import is_number
from thawtune.trainables.data.sources.image_paths import usual_folders
from thawtune.trainables.data.sources.listing import SPLIT_NAMES
from thawtune.trainables.data.sources.table import Row, Table
from thawtune.trainables.data.sources.table_formats import headers
from thawtune.trainables.data.sources.table_formats.path_lists import list_of_rows
from thawtune.trainables.data.sources.table_formats.text import DELIMITERS, filled_lines, filled_rows

_EXTENSION = "|".join(map(re.escape, SUFFIXES + UNSUPPORTED_SUFFIXES))
_END_OF_PATH = re.compile(rf"({_EXTENSION})[\"']?(:?\s+|:|$)", re.IGNORECASE)
_END_OF_NAME = re.compile(rf"\s*[{DELIMITERS}]\s*|\s+")


def read_delimited(path: str, data: Data, most: int) -> Table:
    readings = [functools.partial(filled_rows, path, delimiter) for delimiter in DELIMITERS]
    if not headers.has_header(readings, data) and not headers.has_image_cells(readings):
        table = _read_spaced(path, data, most)
        if table is not None:
            return table
    return headers.read_rows(path, readings, data, most)


def _read_spaced(path: str, data: Data, most: int) -> Table | None:
    """Read a list with spaces between its cells. Only in a `.txt` file may its images lack extensions."""
    uncommented = ((line, text) for line, text in filled_lines(path) if not text.startswith("#"))
    lines = list(itertools.islice(uncommented, most + headers.HEADER_WITHIN))
    has_paths = [_END_OF_PATH.search(text) is not None for _, text in lines[: headers.HEADER_WITHIN]]
    has_extensions = any(has_paths)
    if not lines or not (has_extensions or path.lower().endswith(".txt")):
        return None
    start = has_paths.index(True) if has_extensions else 0
    header = lines[max(0, start - 1)][1].split()
    has_header = not has_paths[0] and len(header) > 1 and columns.named(header, "image", data) == [0]
    if has_header:
        start = max(start, 1)
    rows = [(line, _name_and_rest(text, has_extensions)) for line, text in lines[start : start + most]]
    if has_header and (columns.roles_named(header, data) > 1 or len(header) > 2 or not rows):
        return _under_header(path, header, rows)
    if _has_labels_first(path, rows, data):
        return list_of_rows(path, [(line, name.split(None, 1)) for line, (name, _) in rows], 1, data)
    return list_of_rows(path, _with_further_columns(rows), 0, data)


def _has_labels_first(path: str, rows: list[Row], data: Data) -> bool:
    """Tell `cat images/1.jpg` from a path with a space, and from the numbered `17 images/1.jpg`."""
    cells = [name.split(None, 1) for _, (name, rest) in rows if not rest]
    if len(cells) < len(rows) or any(len(own) < 2 for own in cells):
        return False
    roots = [data.images] if data.images else usual_folders(path)
    whole, end = (
        any(os.path.isfile(os.path.join(root, name)) for root in roots)
        for name in (rows[0][1][0], cells[0][1])
    )
    return end and not whole and len({label for label, _ in cells}) < len(cells)


def _name_and_rest(text: str, has_extensions: bool) -> list[str]:
    """Cut a line after its image. A name with an extension may have spaces."""
    end = (_END_OF_PATH if has_extensions else _END_OF_NAME).search(text)
    if end is None:
        return [text, ""]
    name = text[: end.end(1)] if has_extensions else text[: end.start()]
    return [name.strip("\"'"), text[end.end() :].strip("\"'")]


def _under_header(path: str, header: list[str], rows: list[Row]) -> Table:
    table = Table(path, header, [], kind="list")
    for line, (name, rest) in rows:
        cells = [name, rest] if len(header) == 2 else [name, *rest.split()]
        if len(cells) != len(header):
            raise InputError(f"{table.where(line)}: not as many cells as the header has. Separate by commas.")
        table.rows.append((line, cells))
    return table


def _with_further_columns(rows: list[Row]) -> list[Row]:
    """Cut what follows the image into columns, if it is numbers or ends in a split. Else it is one name."""
    words = [_END_OF_NAME.split(rest) if rest else [] for _, (_, rest) in rows]
    if all(is_number(word) for own in words for word in own):
        return [(line, [cells[0], *own]) for (line, cells), own in zip(rows, words, strict=True)]
    if all(len(own) > 1 and own[-1].lower() in SPLIT_NAMES for own in words):
        return [
            (line, [cells[0], " ".join(own[:-1]), own[-1]])
            for (line, cells), own in zip(rows, words, strict=True)
        ]
    return rows
