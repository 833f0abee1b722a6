"""Finds the file that a table's cell names. Many tables leave out the folder or the extension."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from thawtune.spaces.errors import InputError
from thawtune.spaces.section import normalize_unicode
from thawtune.trainables.data.sources import vocabulary
from thawtune.trainables.data.sources.folders import is_image_name, subfolders, walk
from thawtune.trainables.data.sources.listing import ProgressTicker

_SAMPLES = 50


def _loose(name: str) -> str:
    return normalize_unicode(name).casefold()


def _by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in filter(is_image_name, paths):
        name = os.path.basename(path)
        for key in (name, os.path.splitext(name)[0]):
            found[_loose(key)].append(path)
    return found


def _files_in(folder: str) -> set[str]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if entry.is_file(follow_symlinks=False)}
    except (OSError, ValueError):
        return set()


def usual_folders(table: str) -> list[str]:
    """Return where a table's paths may start. Among equally good places, the first counts."""
    stem = Path(table).stem
    split = vocabulary.split_of_file(table)
    roots = []
    for folder in vocabulary.folders_around(table):
        roots += [os.path.join(folder, name) for name in ("", stem, f"{stem}_images")]
        for outer in (folder, os.path.join(folder, "images")):
            if split is not None and os.path.isdir(outer):
                roots += [
                    sub.path for sub in subfolders(outer) if vocabulary.split_of_file(sub.path) == split
                ]
        roots += [os.path.join(folder, name) for name in ("images", "train", "train_images", "JPEGImages")]
    return list(map(os.path.normpath, roots))


class ImageFinder:
    def __init__(self, table: str, images: str | None, cells: Sequence[str]) -> None:
        """`images` is `data.images`, and `cells` is the table's column of images."""
        self._table = table
        self._folders = dict[str, dict[str, list[str]]]()
        self._files = functools.cache(_files_in)
        samples = cells[:: max(1, len(cells) // _SAMPLES)]
        roots = [images] if images else usual_folders(table)
        hits = {root: sum(os.path.isfile(self._direct(root, cell)) for cell in samples) for root in roots}
        self._root = max(roots, key=hits.__getitem__)
        self._paths_hold = hits[self._root] > 0
        if not self._paths_hold and not any(map(self._namesakes, samples)):
            raise InputError(
                f"{table}: '{samples[0]}' is not in {self._root}. Set data.images to the images' folder."
            )

    def _is_file(self, path: str) -> bool:
        """One listing of a folder is far quicker than a system call for each row."""
        folder, _, name = path.rpartition(os.sep)
        return name in self._files(folder) or os.path.isfile(path)

    def _direct(self, root: str, cell: str) -> str:
        exact = os.path.normpath(os.path.join(root, cell.replace("\\", "/")))
        if self._is_file(exact):
            return exact
        folder, name = os.path.split(exact)
        if folder not in self._folders:
            self._folders[folder] = _by_name(os.listdir(folder) if os.path.isdir(folder) else ())
        near = [os.path.join(folder, name) for name in self._folders[folder].get(_loose(name), ())]
        return self._only(cell, near) if near else exact

    def _only(self, cell: str, paths: list[str]) -> str:
        if len(paths) > 1:
            raise InputError(
                f"{self._table}: '{cell}' could be {' or '.join(sorted(paths)[:3])}. "
                "Give the whole name, or set data.images to the one folder."
            )
        return paths[0]

    @functools.cached_property
    def _below(self) -> dict[str, list[str]]:
        if not os.path.isdir(self._root):
            return {}
        ticker = ProgressTicker(f"Looking for the images below {self._root}")
        paths = []
        for path in walk(self._root):
            paths.append(path)
            ticker.at(len(paths))
        return _by_name(paths)

    def _namesakes(self, cell: str) -> list[str]:
        name = cell.replace("\\", "/").rpartition("/")[2]
        return self._below.get(_loose(name)) or self._below.get(_loose(unquote(name)), [])

    def direct_path(self, cell: str) -> str:
        """Return the cell's path, without looking in any subfolder that the cell does not name."""
        return self._direct(self._root, cell)

    def find(self, cell: str, hints: Sequence[str]) -> str:
        """Return the path of a cell's image. `hints` may be names of its folders, such as its label."""
        direct = self.direct_path(cell)
        if self._is_file(direct):
            return direct
        *folders, _ = _loose(cell).replace("\\", "/").split("/")
        # Where the other rows' paths hold, a missing file is not the one of that name in another folder.
        if folders and self._paths_hold:
            return direct
        wanted = {*folders, *map(_loose, hints)}

        def likeness(path: str) -> tuple[int, int]:
            own = _loose(path).split(os.sep)[:-1]
            are_equal = map(str.__eq__, reversed(own), reversed(folders))
            return sum(itertools.takewhile(bool, are_equal)), len(wanted.intersection(own))

        ranks = {path: likeness(path) for path in self._namesakes(cell)}
        best = max(ranks.values(), default=None)
        return self._only(cell, [path for path, rank in ranks.items() if rank == best] or [direct])
