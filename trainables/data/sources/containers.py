"""Reads one image out of a zip archive or a Parquet file, on any machine that sees the file."""

import functools
import lzma
import os
import re
import threading
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from thawtune.spaces.cache_folder import cache_folder
from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import MAX_FILE_BYTES, UnreadableError
from thawtune.trainables.io.node_cache import file_stamp, load_memo, make_room, save_memo
from thawtune.trainables.io.storage import Folder

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)
_UTF8_FLAG = 0x800
_one_at_a_time = threading.Lock()


def member_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without the flag that says so, and Python then reads it as cp437."""
    if info.flag_bits & _UTF8_FLAG:
        return info.filename
    try:
        return info.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return info.filename


@functools.lru_cache(8)
def _archive(path: str, *state: Any) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    archive = zipfile.ZipFile(path)
    return archive, {member_name(info): info for info in archive.infolist()}


def read_zipped(path: str, member: str) -> bytes:
    try:
        with _one_at_a_time:  # a forked process must not share the position in the file
            archive, members = _archive(path, file_stamp(os.stat(path)), os.getpid())
        info = members.get(member) or archive.getinfo(member)
        if info.file_size > MAX_FILE_BYTES:
            raise UnreadableError(f"larger than {MAX_FILE_BYTES:,} bytes")
        with archive.open(info) as file:
            return file.read(MAX_FILE_BYTES)
    except (*ZIP_ERRORS, KeyError) as error:
        raise UnreadableError(str(error)) from None


def is_embedded(kind: Any) -> bool:
    """Return whether a column of this Arrow type holds files, alone or beside their names."""
    from pyarrow import types

    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind["bytes"].type
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_null(kind))


def _contents(path: str, column: str) -> Iterator[bytes]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(path, buffer_size=2**20).iter_batches(64, columns=[column]):
        for value in batch.column(0).to_pylist():
            yield (value["bytes"] if isinstance(value, dict) else value) or b""


def _cache_name(path: str, column: str) -> str:
    return f"parquet-{digest(path, file_stamp(os.stat(path)), column)}"


def embedded_sizes(path: str, column: str) -> list[int]:
    if (sizes := load_memo(memo := _cache_name(path, column))) is None:
        save_memo(memo, sizes := list(map(len, _contents(path, column))))
    return list(sizes)


def embedded_member(name: str, row: int, column: str) -> str:
    return f"{name} row {row + 1:09} of {column}".lstrip()


def unpacked_column(path: str, member: str) -> str:
    """Copy a column's images into one file in the node cache, because Parquet cannot read one row alone."""
    column = re.split(r"row \d{9} of ", member)[-1]
    file = cache_folder() / f"{_cache_name(path, column)}.images"
    with _one_at_a_time:
        if not file.exists():
            Folder(file.parent).write_pieces(file.name, lambda: _contents(path, column))
            make_room()
    return str(file)
