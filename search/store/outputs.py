"""Checks the place of a command's output, and leaves nothing behind there if the command fails."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from thawtune.search.store.run_folder import check_is_no_record
from thawtune.spaces.errors import InputError, StorageError
from thawtune.trainables.io.storage import Folder, Location, is_remote

_IN_A_RAY_JOB = re.compile(r"/session_[^/]+/runtime_resources/")


def check_is_lasting(location: str, flag: str) -> None:
    """Refuse a place in the working directory of a Ray job, which is a copy that Ray deletes."""
    if not is_remote(location) and _IN_A_RAY_JOB.search(f"{os.path.realpath(location)}/"):
        raise InputError(
            f"{flag}: {location} lies in the temporary folder of a Ray job, where the results would be "
            "lost. Give an absolute path on lasting storage, or an s3:// address."
        )


def check_place(location: str, flag: str) -> None:
    check_is_lasting(location, flag)
    check_is_no_record(location, flag)


class _NewFolder(Folder):
    """Remembers what has been written to it. The user may be saving other files there meanwhile."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.written: set[str] = set()

    def write(self, name: str, content: Any) -> None:
        self.written.add(name)
        super().write(name, content)

    def write_local(self, name: str, writer: Callable[[str], None]) -> None:
        self.written.add(name)
        super().write_local(name, writer)


@contextlib.contextmanager
def new_folder(location: Location) -> Iterator[Folder]:
    """Yield an empty folder for an output of several files, and refuse any other.

    If the block fails, what it has written is deleted, so that the command can be given again.
    """
    folder = _NewFolder(location)
    check_place(folder.location, "--to")
    if os.path.isfile(folder.location) or folder.sizes():
        raise InputError(f"--to: {folder.location} is not empty. Choose a new folder.")
    is_new = not is_remote(folder.location) and not os.path.exists(folder.location)
    try:
        yield folder
    except BaseException:
        with contextlib.suppress(StorageError, OSError):
            for name in folder.written:
                folder.delete(name)
            if is_new:
                os.rmdir(folder.location)
        raise
