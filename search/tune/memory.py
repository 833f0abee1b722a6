"""Tells whether a process of Ray's has died for lack of memory."""

import contextlib
import re
from pathlib import Path

from thawtune.spaces.errors import OutOfMemoryError

_RAYS_WORDS = re.compile(r"OutOfMemoryError|low on memory|memory usage threshold|memory pressure \(OOM\)")


def kernel_kills() -> int:
    """Return how many processes Linux has killed for lack of memory, on the machine or in a container."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)$", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0


class MemoryWatch:
    def __init__(self) -> None:
        self._kills = kernel_kills()

    def explains(self, error: str) -> bool:
        """Return whether lack of memory explains this death. Each of the kernel's kills explains one."""
        if _RAYS_WORDS.search(error):
            return True
        if kernel_kills() > self._kills:
            self._kills += 1
            return True
        return False

    def failure(self, what: str, error: str = "") -> OutOfMemoryError:
        """Return the error for a Ray that cannot go on. `what` says what has happened to it."""
        if self.explains(error):
            return OutOfMemoryError(f"The machine ran out of memory, and {what}.")
        return OutOfMemoryError(f"The sweep cannot go on, since {what}. The usual cause is a lack of memory.")
