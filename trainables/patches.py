"""Changes a library's attributes, the environment or signal handlers for the length of a block."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def patched(holder: object, **attributes: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        yield


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """What the block itself sets is undone as well, such as the variables that `ray.init` leaves behind."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def restoring_signal_handlers(meanwhile: Any = None) -> Iterator[None]:
    """Puts back those of SIGINT and SIGTERM. Importing Composer, as a user's module may, takes them over."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as stack:
        for number in numbers:
            if (before := signal.getsignal(number)) is not None or meanwhile:  # None if not set from Python
                stack.callback(signal.signal, number, before or signal.SIG_DFL)
                signal.signal(number, meanwhile or before)
        yield
