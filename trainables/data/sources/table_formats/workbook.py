"""Reads the sheet of an Excel workbook that lists images."""

import contextlib
import functools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.table import MAX_TABLE_BYTES, Row, Table, cell_text
from thawtune.trainables.data.sources.table_formats import headers

_LAST_ROW = 2**20  # that a sheet can have


def _filled_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs write too small a size, and rows past it would be lost
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _LAST_ROW:
            raise ValueError(f"a sheet may have {_LAST_ROW:,} rows")
        cells = ["" if value is None else cell_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _read(path: str, data: Data, most: int) -> Table:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(info.file_size for info in archive.infolist()) > MAX_TABLE_BYTES:
            raise ValueError(f"it may unpack to {MAX_TABLE_BYTES:,} bytes")
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sheets = {sheet.title: functools.partial(_filled_rows, sheet) for sheet in visible}
        with_images = [
            title
            for title, reading in sheets.items()
            if headers.has_header([reading], data) or headers.has_image_cells([reading])
        ]
        with_paths = [title for title in with_images if headers.has_image_cells([sheets[title]])]
        titles = with_paths or with_images
        if len(titles) > 1:
            raise InputError(
                f"{path}: the sheets {first_few(map(repr, titles))} each list images. Join them in one, with "
                "a column called split if they are splits, or save one as a file of its own."
            )
        readings = [sheets[title] for title in titles or sheets]
        return headers.read_rows(path, readings, data, most, unit="row")


def read_workbook(path: str, data: Data, most: int) -> Table:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and drop-down lists, which are not read
            return _read(path, data, most)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part raises
        raise InputError(f"{path}: not a readable Excel workbook ({error}). Save it as CSV UTF-8.") from None
