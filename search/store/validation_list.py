"""Which image each validation score is of, kept so that it can be told after the data has changed."""

import contextlib
import json
from typing import NamedTuple

from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.storage import Folder

_FILE = "inputs/validation.json"


class ValidationList(NamedTuple):
    """Both by the id that an image has in the scores."""

    names: list[str]
    digests: list[str]

    @classmethod
    def of(cls, split: Split) -> "ValidationList":
        entries = list(map(split.entry, range(len(split))))
        return cls([entry.shown for entry in entries], [entry.digest for entry in entries])

    @classmethod
    def read(cls, folder: Folder) -> "ValidationList | None":
        with contextlib.suppress(FileNotFoundError, DamagedFileError), if_damaged(DamagedFileError()):
            stored = read_json(folder, _FILE, "validation list")
            return cls(stored["names"], stored["digests"])
        return None

    def store(self, folder: Folder) -> None:
        if self != self.read(folder):
            folder.write(_FILE, json.dumps({"format": VERSIONS["validation list"]} | self._asdict()).encode())
