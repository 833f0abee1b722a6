"""Finds the header among a file's first rows, and reads the rows below it."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.folders import is_image_name
from thawtune.trainables.data.sources.listing import NoLabelsError
from thawtune.trainables.data.sources.table import Row, Table, check_size
from thawtune.trainables.data.sources.table_formats.path_lists import list_of_rows

HEADER_WITHIN = 30  # rows; a spreadsheet may have a title above its header
_UNNAMED_WITHIN = 20  # columns

Reading = Callable[[], Iterator[Row]]  # one way to cut a file into cells, such as by one delimiter


def _filled(row: Row) -> int:
    return sum(map(bool, row[1]))


def _names_an_image(row: Row) -> bool:
    return any(map(is_image_name, row[1]))


def _is_header(row: Row, data: Data) -> bool:
    return _filled(row) > 1 and bool(columns.named(row[1], "image", data)) and not _names_an_image(row)


def _first_rows(reading: Reading) -> list[Row]:
    return list(itertools.islice(reading(), HEADER_WITHIN))


def has_header(readings: Sequence[Reading], data: Data) -> bool:
    """Return whether one of the first rows names the column of images."""
    return any(_is_header(row, data) for reading in readings for row in _first_rows(reading))


def has_image_cells(readings: Sequence[Reading]) -> bool:
    """Return whether one of the first rows has an image's name in one cell, and something in another."""
    return any(_list_start(_first_rows(reading)) is not None for reading in readings)


def _list_start(rows: list[Row]) -> int | None:
    return next((index for index, row in enumerate(rows) if _filled(row) > 1 and _names_an_image(row)), None)


def _without_header(path: str, reading: Reading, data: Data, most: int, unit: str) -> Table | None:
    """Read the rows as a list, unless a full row above them may be a header with unusual names."""
    first = _first_rows(reading)
    start = _list_start(first)
    if start is None or (start > 0 and _filled(first[start - 1]) >= _filled(first[start])):
        return None
    image_place = list(map(is_image_name, first[start][1])).index(True)
    while start > 0 and _names_an_image(first[start - 1]):  # an image without a label is no title
        start -= 1
    rows = []
    width = 0
    for line, cells in itertools.islice(reading(), start, start + most):
        while len(cells) > _UNNAMED_WITHIN and not cells[-1]:
            cells.pop()
        rows.append((line, cells.copy()))  # a copy has no room left over from the empty cells
        width = max(width, len(cells))
        check_size(path, len(rows), width)
    return list_of_rows(path, rows, image_place, data, unit)


def _columns_to_keep(header: list[str]) -> list[int]:
    """Return the columns with a name, and the first few without. One stray cell makes a sheet very wide."""
    return [place for place, name in enumerate(header) if name or place < _UNNAMED_WITHIN]


def read_rows(path: str, readings: Sequence[Reading], data: Data, most: int, unit: str = "line") -> Table:
    """Return the table by the reading in which the header names the most known columns."""
    if not has_header(readings, data):
        for reading in readings:
            table = _without_header(path, reading, data, most, unit)
            if table is not None:
                return table
    headers = [(reading, *row) for reading in readings for row in _first_rows(reading) if _filled(row) > 1]
    if not headers:
        raise NoLabelsError(f"{path}: a table needs a column of image paths and a column of labels.")
    reading, first, header = max(headers, key=lambda found: (columns.roles_named(found[2], data), -found[1]))
    below = ((line, cells) for line, cells in reading() if line > first and cells != header)
    width = len(header)
    places = _columns_to_keep(header)
    table = Table(path, [header[place] for place in places], [], unit=unit)
    for line, cells in itertools.islice(below, most):
        if any(cells[width:]):
            raise InputError(
                f"{table.where(line)}: more cells than the header has. Quote text with a separator."
            )
        if len(cells) != width or len(places) != width:
            cells = [cells[place] if place < len(cells) else "" for place in places]
        table.rows.append((line, cells))
        check_size(path, len(table.rows), len(places))
    return table
