"""A table of text cells, whichever kind of file it was read from."""

from dataclasses import dataclass, field
from typing import Any, Literal

from thawtune.spaces.errors import InputError

MAX_KEYS = 1000  # columns of a list or a DataFrame, and different keys of JSON objects
MAX_CELLS = 50_000_000  # in the columns that are read
MAX_TABLE_BYTES = 10**9  # of a file that is read whole, and of all label files in an archive together

Row = tuple[int, list[str]]  # its number and its cells


@dataclass
class Table:
    path: str
    header: list[str]
    rows: list[Row]  # each as long as the header
    unit: str = "line"  # what the rows' numbers count
    # Only a table names its own columns. A list has no header, and annotations come from a labelling tool.
    kind: Literal["table", "list", "annotations"] = "table"
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column, where the file names them
    embedded: dict[str, list[int]] = field(default_factory=dict)  # by column: the size of each image in it
    unlabelled: list[Row] = field(default_factory=list)  # of images that annotations name without one
    notes: list[str] = field(default_factory=list)

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows]

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {row}"


def check_size(path: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{path}: a table may have {MAX_CELLS:,} cells, and this one has more, in {columns:,} columns. "
            "Remove the columns that are not needed."
        )


def cell_text(value: Any) -> str:
    """Return a value as a cell. A list of one label is that label."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return "" if value is None else str(value).strip()
