"""Checkpoints that workers are still writing. A stored record stops short of the first of them."""

import time
from collections.abc import Iterable

from thawtune.search.store.checkpoint_store import checkpoint_sizes
from thawtune.search.store.records import Trial
from thawtune.trainables.io.checkpoint_names import checkpoint_of
from thawtune.trainables.io.storage import Folder

_POLL_SECONDS = 0.05


class PendingCheckpoints:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._due = 0.0
        self._latest = 0.0
        self._files: dict[str, set[str]] = {}  # by checkpoint

    def __contains__(self, checkpoint: str) -> bool:
        return checkpoint in self._files

    @property
    def seconds(self) -> float:
        """Since the latest file was announced."""
        return time.monotonic() - self._latest

    def expect(self, names: Iterable[str]) -> None:
        for name in names:
            self._files.setdefault(checkpoint_of(name), set()).add(name)
            self._latest = time.monotonic()

    def arrivals(self, now: bool = False) -> dict[str, int]:
        """Return the files of the checkpoints that have become whole, with their sizes."""
        began = time.monotonic()
        if not self._files or (began < self._due and not now):
            return {}
        # A listing is one request for all of them, and NFS does not answer it from a cache of missing files.
        sizes = checkpoint_sizes(self._folder)
        self._due = began + max(_POLL_SECONDS, 10 * (time.monotonic() - began))
        whole = [checkpoint for checkpoint, names in self._files.items() if names <= sizes.keys()]
        return {name: sizes[name] for checkpoint in whole for name in self._files.pop(checkpoint)}

    def storable(self, trial: Trial) -> Trial:
        """Return the trial itself, or as far as its files go."""
        cut = next((at for at, epoch in enumerate(trial.history) if epoch.checkpoint in self._files), None)
        if cut is None:
            return trial
        if trial.status in ("completed", "pruned"):  # by an epoch that may yet be lost
            trial = trial.changed(status="running", reason="", finished_at=None)
        return trial.changed(history=trial.history[:cut], test={})
