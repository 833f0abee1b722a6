"""Writes trials' records to a bucket in threads, so that the driver does not wait for each request."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

_THREADS = 32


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
