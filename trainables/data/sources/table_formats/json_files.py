"""Reads JSON Lines, and a JSON file that is COCO, a list of objects, or labels by file name."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.listing import NoLabelsError
from thawtune.trainables.data.sources.table import MAX_KEYS, MAX_TABLE_BYTES, Table, cell_text, check_size
from thawtune.trainables.data.sources.table_formats.annotations import AnnotatedImage, annotations_table
from thawtune.trainables.data.sources.table_formats.text import filled_lines, open_text


def _of_objects(path: str, objects: Iterable[tuple[int, dict[str, Any]]], unit: str) -> Table:
    records = []
    keys = dict[str, None]()
    for number, values in objects:
        records.append((number, {key: cell_text(value) for key, value in values.items()}))
        keys.update(dict.fromkeys(values))
        if len(keys) > MAX_KEYS:
            raise InputError(f"{path}: its objects may have {MAX_KEYS:,} different keys.")
    check_size(path, len(records), len(keys))
    rows = [(number, [record.get(key, "") for key in keys]) for number, record in records]
    return Table(path, list(keys), rows, unit=unit)


def _line_objects(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in filled_lines(path):
        try:
            values = json.loads(text)
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise InputError(f"{path}, line {line}: each line must be one JSON object.")
        yield line, values


def read_json_lines(path: str, data: Data, most: int) -> Table:
    return _of_objects(path, itertools.islice(_line_objects(path), most), "line")


def _parsed(path: str) -> Any:
    if os.path.getsize(path) > MAX_TABLE_BYTES:
        raise InputError(f"{path}: a JSON file may have {MAX_TABLE_BYTES:,} bytes.")
    try:
        with open_text(path) as file:
            return json.load(file)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except UnicodeError:
        raise
    except ValueError as error:  # a number of thousands of digits
        raise InputError(f"{path}: not valid JSON: {error}.") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply to hold labels.") from None


def _is_label(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return not any(isinstance(one, dict | list) for one in values)


def read_json(path: str, data: Data, most: int) -> Table:
    document = _parsed(path)
    if isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys():
        return _coco(path, document)
    if isinstance(document, list) and all(isinstance(values, dict) for values in document):
        return _of_objects(path, enumerate(document, 1), "object")
    if isinstance(document, dict) and all(map(_is_label, document.values())):
        pairs = ({"path": name, "label": label} for name, label in document.items())
        table = _of_objects(path, enumerate(pairs, 1), "key")
        table.kind = "list"
        return table
    kind = NoLabelsError if _is_label(document) else InputError
    raise kind(f"{path}: this is not COCO, a list of objects with a path and a label, or labels by path.")


def _coco(path: str, document: dict[str, Any]) -> Table:
    try:
        names = {category["id"]: cell_text(category["name"]) for category in document["categories"]}
        images = {
            image["id"]: AnnotatedImage(cell_text(image["file_name"]), []) for image in document["images"]
        }
        if len(images) < len(document["images"]) or len(names) < len(document["categories"]):
            raise InputError(f"{path}: two images or two categories have the same id.")
        for annotation in document["annotations"]:
            images[annotation["image_id"]].labels.append(names[annotation["category_id"]])
    except KeyError as error:
        raise InputError(f"{path}: not a whole COCO file: the key or id {error} is missing.") from None
    except TypeError:
        raise InputError(f"{path}: COCO's images, annotations and categories are lists of objects.") from None
    return annotations_table(path, images.values())
