"""Reads a pandas DataFrame as a table, and writes that table so that it can be read again."""

import json
from collections import Counter
from typing import Any

import numpy as np

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.listing import MAX_IMAGES
from thawtune.trainables.data.sources.table import MAX_KEYS, Table, cell_text


def _plain(value: Any) -> Any:
    """Return any collection as a list, without NumPy's types, whose text names them."""
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(np.asarray(value, object)):
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    return value


def _text(value: Any) -> str:
    return cell_text(_plain(value))


def read_data_frame(frame: Any, name: str, data: Data) -> Table:
    """Rows are counted from 0, as by `iloc`. An index that has a name or holds text is a column too."""
    if not 0 < len(frame) <= MAX_IMAGES:
        raise InputError(f"{name} needs 1 to {MAX_IMAGES:,} rows.")
    is_named = any(level is not None and level not in frame.columns for level in frame.index.names)
    if is_named or (frame.index.name is None and isinstance(frame.index[0], str)):
        frame = frame.reset_index(allow_duplicates=True)
    header = [str(column).strip() for column in frame.columns]
    if not 0 < len(header) <= MAX_KEYS:
        raise InputError(f"{name} needs 1 to {MAX_KEYS:,} columns.")
    commonest, count = Counter(header).most_common(1)[0]
    if count > 1:
        raise InputError(f"{name} has {count} columns called '{commonest}'. Keep one.")
    for place in columns.named(header, "image", data):
        first = frame.iloc[0, place]
        if isinstance(first, bytes | dict | np.ndarray) or hasattr(first, "convert"):
            raise InputError(
                f"{name}: the column '{header[place]}' must hold paths; got {type(first).__name__}. "
                "For images in memory, give a Dataset."
            )
    values = frame.astype(object).where(frame.notna(), None)
    rows = enumerate(list(map(_text, row)) for row in values.itertuples(index=False, name=None))
    return Table(name, header, [(number, cells) for number, cells in rows if any(cells)], unit="row")


def as_json_lines(table: Table) -> bytes:
    lines = (json.dumps(dict(zip(table.header, cells, strict=True))) for _, cells in table.rows)
    return "".join(f"{line}\n" for line in lines).encode()
