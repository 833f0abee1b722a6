"""Writes a worker's checkpoint files, at once or while its GPU goes on with the next epoch."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from thawtune.trainables.io.storage import Folder
from thawtune.trainables.io.tensor_files import PackedTree
from thawtune.trainables.problems.scores import Scores


def _packed(contents: Mapping[str, Any], copy: bool) -> dict[str, Scores | PackedTree]:
    return {name: c if isinstance(c, Scores) else PackedTree.of(c, copy) for name, c in contents.items()}


class CheckpointWriter:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._thread = ThreadPoolExecutor(1)
        self._under_way: Future[dict[str, int]] | None = None

    def _written(self, files: Mapping[str, Scores | PackedTree]) -> dict[str, int]:
        return {name: content.write(self._folder, name) for name, content in files.items()}

    def write(self, contents: Mapping[str, Any]) -> dict[str, int]:
        """Write scores or trees of tensors under their file names, and return the sizes."""
        self.wait()
        return self._written(_packed(contents, copy=False))

    def begin(self, contents: Mapping[str, Any]) -> None:
        """Copy the contents, and write them in the background. There is never more than one copy."""
        self.wait()
        self._under_way = self._thread.submit(self._written, _packed(contents, copy=True))

    def wait(self) -> None:
        """Wait for the write in the background, and raise its error if it had one."""
        under_way = self._under_way
        self._under_way = None
        if under_way is not None:
            under_way.result()
