"""Keeps an output from being readable by a user who cannot read the files that it shows."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterable

_OWNER = stat.S_IRWXU


def _readers_of(status: os.stat_result, group: int) -> int:
    """Return all bits of those who may read this file or enter this folder. The group meant is `group`."""
    bit = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    group_bit = bit << 3 if status.st_gid == group else bit
    mode = _OWNER
    if status.st_mode & group_bit:
        mode |= stat.S_IRWXG
    if status.st_mode & bit:
        mode |= stat.S_IRWXO
    return mode


def allowed_mode(shown: Iterable[str], group: int) -> int:
    """Return the permission bits that an output of this group may have, if it shows these paths.

    A path that is gone, or lies in a bucket, does not say who may read it. So it leaves only the owner.
    """

    @functools.cache
    def of_folder(folder: str) -> int:
        real = os.path.realpath(folder)
        above = os.path.dirname(real)
        own = _readers_of(os.stat(real), group)
        return own if above == real else own & of_folder(above)

    def of_path(path: str) -> int:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return of_folder(os.path.dirname(path)) & of_path(os.path.realpath(path, strict=True))
        return of_folder(os.path.dirname(path)) & _readers_of(status, group)

    mode = 0o777
    for path in shown:
        try:
            mode &= of_path(path)
        except (OSError, ValueError):
            return _OWNER
        if mode == _OWNER:
            break
    return mode


def restrict(path: str, shown: Iterable[str]) -> None:
    """Take from a folder the permissions that the paths which it shows do not give."""
    status = os.stat(path)
    mode = stat.S_IMODE(status.st_mode)
    allowed = mode & (allowed_mode(shown, status.st_gid) | ~0o777)
    if allowed != mode:
        with contextlib.suppress(PermissionError):  # it is another user's, or its file system has no modes
            os.chmod(path, allowed)


def create_restricted(path: str, shown: Iterable[str]) -> None:
    """Create an empty file with no permission that the paths which it will show do not give."""
    folder = os.stat(os.path.dirname(path))
    group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 & allowed_mode(shown, group)))
