"""Changes a library's attributes or the environment for a block, where the library has no setting."""

import contextlib
import os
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
