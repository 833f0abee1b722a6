"""The version of each stored format, and the check that a file does not come from a newer release."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from safetensors import SafetensorError

from thawtune.spaces.cache_folder import CACHE_VERSION
from thawtune.spaces.errors import InputError, ThawtuneError
from thawtune.trainables.io.storage import Folder

VERSIONS = {
    "record": 4,
    "tensors": 1,
    "scores": 4,
    "validation list": 1,
    "image list": 1,
    "fingerprints": 1,
    "dataset": 2,
    "export": 5,
    "pack": 3,
    "shard index": 1,
    "node cache": CACHE_VERSION,
}


def _checked(values: dict[str, Any], kind: str, location: str) -> dict[str, Any]:
    if int(values["format"]) > VERSIONS[kind]:
        raise InputError(f"{location} was written by a newer thawtune. Upgrade to read it.")
    return values


def read_json(folder: Folder, name: str, kind: str) -> dict[str, Any]:
    return _checked(json.loads(folder.read(name)), kind, folder / name)


def read_safetensors(folder: Folder, name: str, kind: str) -> tuple[bytes, dict[str, str]]:
    """Return the content of a safetensors file and the metadata in its header."""
    content = folder.read(name)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return content, _checked(header["__metadata__"], kind, folder / name)


@contextlib.contextmanager
def if_damaged(error: ThawtuneError) -> Iterator[None]:
    """Raise `error` in place of any exception that a truncated or altered file causes in the block."""
    try:
        yield
    except ThawtuneError:
        raise
    except (ValueError, KeyError, TypeError, SafetensorError):
        raise error from None
