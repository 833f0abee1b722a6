"""Finds the place for an HTML file that a command writes, without replacing a file of the user's."""

import contextlib
import os

from thawtune.search.store.outputs import check_place
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.listing import read_range
from thawtune.trainables.io.storage import Folder, Location


def free_place(to: Location, flag: str, kind: str, mark: bytes) -> tuple[Folder, str]:
    """Return the file's folder and name. Only an earlier file of this kind, known by `mark`, may be there."""
    if os.path.isdir(to):
        raise InputError(f"{flag}: {to} is a folder. Give a file name.")
    place, name = os.path.split(os.fspath(to))
    folder = Folder(place or ".")
    check_place(folder / name, flag)
    with contextlib.suppress(FileNotFoundError):
        if folder.sizes().get(name) != 0 and mark not in read_range(folder / name, 0, 2000):
            raise InputError(f"{flag}: {folder / name} exists and is not {kind}. Choose another name.")
    return folder, name
