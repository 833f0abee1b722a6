"""Tracks writes that have begun and not ended: the driver's records on a bucket, and workers' checkpoints."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from thawtune.search.store.checkpoint_store import checkpoint_sizes
from thawtune.search.store.records import Trial
from thawtune.trainables.io.checkpoint_names import checkpoint_of
from thawtune.trainables.io.storage import Folder

_THREADS = 32
_POLL_SECONDS = 0.05


class OverlappedWrites:
    """A trial has one write under way at most. So a crash loses no more than the epoch being committed."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS)
        self._writes: dict[int, Future[None]] = {}  # by trial
        self._last_new: Future[None] | None = None

    def begin(self, trial: int, write: Callable[[], None], is_new: bool) -> None:
        """Start a write. New trials are written in order, so that a crash leaves no gap in their numbers."""
        self._finish([number for number, future in self._writes.items() if number == trial or future.done()])
        before = self._last_new if is_new else None

        def write_in_turn() -> None:
            if before is not None:
                before.result()
            write()

        self._writes[trial] = self._pool.submit(write_in_turn)
        if is_new:
            self._last_new = self._writes[trial]

    def finish(self) -> None:
        """Wait for all writes. Once one has failed, this and `begin` always raise its error."""
        wait(self._writes.values())
        self._finish(list(self._writes))

    def _finish(self, trials: list[int]) -> None:
        for number in trials:
            self._writes[number].result()
            del self._writes[number]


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
