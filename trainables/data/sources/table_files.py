"""Reads a CSV, TSV, JSON Lines or Parquet file into cells of text."""

import csv
import itertools
import json
from collections.abc import Iterator
from typing import Any

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.containers import embedded_sizes, is_embedded
from thawtune.trainables.data.sources.listing import MAX_IMAGES
from thawtune.trainables.data.sources.table import Table

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
MAX_KEYS = 1000  # in a JSON Lines file
_HEADER_WITHIN = 30  # rows; a spreadsheet may have a title above its header


def read_table(path: str, data: Data, most: int = MAX_IMAGES + 1) -> Table:
    read = {"jsonl": _json_lines, "parquet": _parquet}.get(path.lower().rpartition(".")[2], _delimited)
    try:
        table = read(path, data, most)
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table: {error}. Check its quotation marks.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    if not 0 < len(table.rows) <= MAX_IMAGES or not table.header:
        raise InputError(f"{path}: a table needs 1 to {MAX_IMAGES:,} rows below its header.")
    return table


def filled_rows(path: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any("\0" in cell for cell in cells):
                raise InputError(f"{path}, line {reader.line_num}: a NUL byte. Save it as CSV UTF-8.")
            if any(cells):
                yield reader.line_num, cells


def _delimited(path: str, data: Data, most: int) -> Table:
    candidates = [
        (delimiter, line, row)
        for delimiter in ",\t;|"
        for line, row in itertools.islice(filled_rows(path, delimiter), _HEADER_WITHIN)
        if sum(map(bool, row)) > 1
    ]
    if not candidates:
        raise columns.NoLabelsError(f"{path}: a table needs a column of image paths and a column of labels.")
    delimiter, first, header = max(candidates, key=lambda c: (columns.roles_named(c[2], data), -c[1]))
    below = ((line, row) for line, row in filled_rows(path, delimiter) if line > first and row != header)
    table = Table(path, header, [])
    width = len(header)
    for line, row in itertools.islice(below, most):
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has. Quote text with a separator."
            )
        table.rows.append((line, row[:width] + [""] * (width - len(row))))
    return table


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return "" if value is None else str(value).strip()


def _json_lines(path: str, data: Data, most: int) -> Table:
    records = []
    keys = dict[str, None]()
    with open(path, encoding="utf-8-sig") as file:
        for line, text in itertools.islice(
            ((n, text) for n, text in enumerate(file, 1) if text.strip()), most
        ):
            try:
                records.append((line, {key: _text(value) for key, value in json.loads(text).items()}))
            except (ValueError, AttributeError, RecursionError):
                raise InputError(f"{path}, line {line}: each line must be one JSON object.") from None
            keys.update(dict.fromkeys(records[-1][1]))
            if len(keys) > MAX_KEYS:
                raise InputError(f"{path}: its objects may have {MAX_KEYS:,} different keys.")
    return Table(
        path, list(keys), [(line, [record.get(key, "") for key in keys]) for line, record in records]
    )


def _parquet(path: str, data: Data, most: int) -> Table:
    import pyarrow.parquet

    table = Table(path, [], [])
    cells = []
    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MAX_IMAGES:
            return table
        schema = file.schema_arrow
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        )
        for name, kind in zip(schema.names, schema.types, strict=True):
            if is_embedded(kind):
                if any(sizes := embedded_sizes(path, name)):
                    table.embedded[name] = sizes
                has_paths = pyarrow.types.is_struct(kind) and kind.get_field_index("path") >= 0
                paths = file.read([f"{name}.path"]).flatten().column(0) if has_paths else None
                values = [None] * len(sizes) if paths is None else paths.to_pylist()
            elif pyarrow.types.is_nested(kind) and not columns.named([name], "label", data):
                continue
            else:
                values = file.read([name]).column(0).to_pylist()
            if (names := _class_names(features.get(name))) and pyarrow.types.is_integer(kind):
                table.classes[name] = names
                by_index = dict[Any, str](enumerate(names))
                values = [by_index.get(value) for value in values]  # -1 stands for no label
            table.header.append(name)
            cells.append(list(map(_text, values[:most])))
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(f"{path}: not a whole Parquet file ({error}).") from None
    table.rows = list(enumerate(map(list, zip(*cells, strict=True)), 1))
    return table


def _class_names(feature: Any) -> list[str]:
    """Return a column's class names, as Hugging Face's `datasets` stores them."""
    return [str(name).strip() for name in feature.get("names", ())] if isinstance(feature, dict) else []
