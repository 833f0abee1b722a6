"""Reads a Parquet file, with its embedded images and Hugging Face's class names."""

import itertools
import json
from typing import Any

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.containers import embedded_sizes, is_embedded
from thawtune.trainables.data.sources.listing import MAX_IMAGES
from thawtune.trainables.data.sources.table import Table, cell_text, check_size

_BATCH = 65_536  # rows


def read_parquet(path: str, data: Data, most: int) -> Table:
    import pyarrow.parquet

    table = Table(path, [], [], unit="row")
    cells = []
    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MAX_IMAGES:
            return table
        schema = file.schema_arrow
        check_size(path, min(most, file.metadata.num_rows), len(schema.names))
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        )
        for name, kind in zip(schema.names, schema.types, strict=True):
            if is_embedded(kind):
                if any(sizes := embedded_sizes(path, name)):
                    table.embedded[name] = sizes
                has_paths = pyarrow.types.is_struct(kind) and kind.get_field_index("path") >= 0
                values: list[Any] = [None] * min(most, len(sizes))
                if has_paths:
                    values = [cell and cell["path"] for cell in _first_values(file, f"{name}.path", most)]
            elif pyarrow.types.is_nested(kind) and not _may_be_labels(name, data):
                continue
            else:
                values = _first_values(file, name, most)
            item_kind = kind.value_type if pyarrow.types.is_list(kind) else kind
            if (names := _class_names(features.get(name))) and pyarrow.types.is_integer(item_kind):
                table.classes[name] = names
                by_index = dict[Any, str](enumerate(names))
                values = [_named(value, by_index) for value in values]
            table.header.append(name)
            cells.append(list(map(cell_text, values)))
    except MemoryError:  # which pyarrow's own is too
        raise
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(f"{path}: not a whole Parquet file ({error}).") from None
    table.rows = list(enumerate(map(list, zip(*cells, strict=True)), 1))
    return table


def _first_values(file: Any, column: str, most: int) -> list[Any]:
    batches = file.iter_batches(min(most, _BATCH), columns=[column], use_threads=False)
    values = (value for batch in batches for value in batch.column(0).to_pylist())
    return list(itertools.islice(values, most))


def _may_be_labels(column: str, data: Data) -> bool:
    return bool(columns.named([column], "label", data)) or column.lower() == "tags"


def _named(value: Any, by_index: dict[Any, str]) -> Any:
    """Return the name of an index, or those of a list of them. -1 stands for no label."""
    if isinstance(value, list):
        return [by_index[index] for index in value if index in by_index]
    return by_index.get(value)


def _class_names(feature: Any) -> list[str]:
    """Return a column's class names, as Hugging Face's `datasets` stores them for one label or a list."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if isinstance(feature, dict):
        feature = feature.get("feature", feature)
    return [str(name).strip() for name in feature.get("names", ())] if isinstance(feature, dict) else []
