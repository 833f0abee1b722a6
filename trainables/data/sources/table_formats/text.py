"""Opens the text files that users write."""

import csv
import json
from collections.abc import Iterator
from typing import TextIO

from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.table import Row

DELIMITERS = ",\t;|"


def open_text(path: str, errors: str = "strict") -> TextIO:
    """Open UTF-8 text, or the UTF-16 that Excel and PowerShell save."""
    with open(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return open(path, encoding=encoding, errors=errors, newline="")


def filled_lines(path: str) -> Iterator[tuple[int, str]]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield number, line.strip()


def filled_rows(path: str, delimiter: str) -> Iterator[Row]:
    with open_text(path) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            cells = list(map(str.strip, row))
            if "\0" in "".join(cells):
                raise InputError(f"{path}, line {reader.line_num}: a NUL byte. Save it as CSV UTF-8.")
            if any(cells):
                yield reader.line_num, cells
