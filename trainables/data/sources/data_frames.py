"""Lists the DataFrames of a sweep, and keeps them in its run folder as tables."""

import os
from typing import Any

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data, is_data_frame
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_formats.data_frame import as_json_lines, read_data_frame
from thawtune.trainables.io.storage import Folder

_STORED = {
    "dataset": "inputs/table.jsonl",
    "val": "inputs/val_table.jsonl",
    "test": "inputs/test_table.jsonl",
}


def has_data_frames(data: Data) -> bool:
    return any(is_data_frame(getattr(data, key)) for key in _STORED)


def with_images_folder(data: Data) -> Data:
    """A DataFrame lies in no folder, so its paths start at the current one."""
    if not has_data_frames(data):
        return data
    sources = [data.path if data.dataset is None else data.dataset, data.val, data.test]
    if not all(source is None or is_data_frame(source) for source in sources):
        raise InputError("data.val, data.test: if one source is a DataFrame, the others must be too.")
    return data.model_copy(update={"images": data.images or os.getcwd()})


def table_of(frame: Any, field: str, data: Data) -> Table:
    name = "the DataFrame" if field == "data.path" else f"the DataFrame under {field}"
    return read_data_frame(frame, name, data)


def store_data_frames(data: Data, folder: Folder) -> Data:
    """Write each DataFrame into a run folder. Return the settings that read the same images from there."""
    data = with_images_folder(data)
    changes: dict[str, str | None] = {"dataset": None}
    for key, file in _STORED.items():
        frame = getattr(data, key)
        if frame is not None:
            key = "path" if key == "dataset" else key
            folder.write(file, as_json_lines(table_of(frame, f"data.{key}", data)))
            changes[key] = folder / file
    return data.model_copy(update=changes)
