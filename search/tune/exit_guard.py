"""Ends a driver that is stuck inside Ray, after a signal or after its own Ray has died.

Ray's calls wait for minutes on a process that is swapping or gone, and Python runs no signal handler
meanwhile. So a thread watches. The run folder is safe whenever the process ends.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

import psutil

from thawtune.search.tune.memory import MemoryWatch
from thawtune.trainables.internals.ray_internals import head_processes

# After the cause: when the workers are killed, and when the driver is.
KILL_SECONDS = 10.0
EXIT_SECONDS = 25.0
_POLL_SECONDS = 0.5


def own_workers() -> list[psutil.Process]:
    """Return the processes that this process's raylet has started."""
    workers = []
    for process in head_processes():
        with contextlib.suppress(psutil.Error):
            workers += psutil.Process(process.pid).children(recursive=True)
    return workers


def own_ray_has_died() -> bool:
    return any(process.poll() is not None for process in head_processes())


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class _Guard(threading.Thread):
    def __init__(self, signals: socket.socket, folder: str) -> None:
        super().__init__(daemon=True)
        self._signals = signals
        self._folder = folder
        self._memory = MemoryWatch()
        self.is_over = threading.Event()

    def _cause(self) -> str | None:
        """Wait for a reason to exit, or for the end of the sweep."""
        dead_since = None
        while not self.is_over.is_set():
            is_readable = select.select([self._signals], [], [], _POLL_SECONDS)[0]
            if is_readable and signal.SIGTERM in self._signals.recv(64):
                return "Ray did not stop after SIGTERM"
            # Not at once, since Ray's orderly shutdown ends these processes too.
            dead_since = (dead_since or time.monotonic()) if own_ray_has_died() else None
            if dead_since is not None and time.monotonic() - dead_since > 2 * _POLL_SECONDS:
                return "Ray has died"
        return None

    def run(self) -> None:
        if (cause := self._cause()) is None or self.is_over.wait(KILL_SECONDS):
            return
        _kill(own_workers())
        if self.is_over.wait(EXIT_SECONDS - KILL_SECONDS):
            return
        advice = f"Finished epochs are kept. To go on: thawtune resume {self._folder}"
        print(f"Error: {self._memory.failure(cause)}\n{advice}", file=sys.stderr, flush=True)
        _kill(own_workers() + head_processes())
        os._exit(1)


@contextlib.contextmanager
def exit_guard(folder: str) -> Iterator[None]:
    """Guard a whole sweep against a stuck Ray. `folder` is its run folder, as the user would type it."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    guard = _Guard(reader, folder)
    with reader, writer, contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # The interpreter writes a signal's number there at once, whatever the main thread is doing.
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        guard.start()
        try:
            yield
        finally:
            guard.is_over.set()
            writer.send(b"\0")
            guard.join()
