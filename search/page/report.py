"""Writes the page as one file, with no outside reference."""

import contextlib
import os

from thawtune.search.analysis.results import Results
from thawtune.search.page.document import MARK, document
from thawtune.search.page.parts import Parts, Snapshot
from thawtune.search.store.run_folder import check_is_no_record
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.listing import read_range
from thawtune.trainables.io.storage import Folder, Location


def write_report(results: Results, to: Location | None, images: bool) -> str:
    if to is not None and os.path.isdir(to):
        raise InputError(f"--to: {to} is a folder. Give a file name.")
    place, name = os.path.split(os.fspath(to or results.folder.files / "report.html"))
    _check_is_free(folder := Folder(place or "."), name)
    source = Parts(results, images)
    parts = source.quick(Snapshot(results))
    parts = parts | source.images(parts["mistakes"]) | source.importance(results)
    folder.write(name, document(parts["sweep"]["title"], parts))
    return folder / name


def _check_is_free(folder: Folder, name: str) -> None:
    """Refuse to replace any file but an earlier report."""
    check_is_no_record(folder / name)
    with contextlib.suppress(FileNotFoundError):
        if folder.sizes().get(name) != 0 and MARK not in read_range(folder / name, 0, 2000):
            raise InputError(f"--to: {folder / name} exists and is not a report. Choose another name.")
