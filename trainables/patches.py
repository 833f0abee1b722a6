"""Changes a library's attributes, the environment, signal handlers or the collector until a block ends."""

import contextlib
import gc
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_has_frozen = threading.Event()  # counting the frozen objects instead would take 70 ms


@contextlib.contextmanager
def patched(holder: object, **attributes: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, value)
        yield


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set environment variables. Changes within the block, such as those of `ray.init`, are undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def restoring_signal_handlers(temporary_handler: Any = None) -> Iterator[None]:
    """Restore the handlers of SIGINT and SIGTERM after the block. Importing Composer replaces them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)  # None if it was not set from Python
            if handler is not None or temporary_handler is not None:
                stack.callback(signal.signal, number, handler or signal.SIG_DFL)
                signal.signal(number, temporary_handler or handler)
        yield


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Pause the garbage collector, which would search millions of new objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # This makes the new objects old at once, without three collections. It would also thaw frozen ones.
        if not _has_frozen.is_set() and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def importing_libraries() -> Iterator[None]:
    """Pause the garbage collector, and exempt all that exists at the end of the block from it.

    Large libraries make a million objects that never die. Searching them slows down their import, and the
    collection after every trial.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        _has_frozen.set()
        gc.enable()
