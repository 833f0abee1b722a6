"""Reads a label file of any format into a table."""

import csv
import os

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.listing import MAX_IMAGES
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_formats.delimited import read_delimited
from thawtune.trainables.data.sources.table_formats.json_files import read_json, read_json_lines
from thawtune.trainables.data.sources.table_formats.parquet import read_parquet
from thawtune.trainables.data.sources.table_formats.workbook import read_workbook
from thawtune.trainables.data.sources.table_formats.xml_files import read_cvat, read_voc

_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json_lines,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".txt": read_delimited,
    ".json": read_json,
    ".xml": read_cvat,
}
LABEL_SUFFIXES = tuple(_READERS)
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")  # a folder's only such file is its table
UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".mat")


def read_table(path: str, data: Data, most: int = MAX_IMAGES + 1) -> Table:
    """Read a file, or a folder of Pascal VOC's files. A format that can stop early does so at `most` rows."""
    read = read_voc if os.path.isdir(path) else _READERS.get(os.path.splitext(path)[1].lower())
    if read is None:
        raise InputError(f"{path}: this format is not read. Save it as .xlsx or CSV UTF-8.")
    try:
        table = read(path, data, most)
    except UnicodeError:
        raise InputError(f"{path}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table: {error}. Check its quotation marks.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    if not 0 < len(table.rows) <= MAX_IMAGES or not table.header:
        raise InputError(f"{path}: a table needs 1 to {MAX_IMAGES:,} rows below its header.")
    return table
