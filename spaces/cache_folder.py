"""The place of the node cache. It holds decoded images, so only its owner may enter it."""

import os
import stat
from pathlib import Path

from thawtune.spaces.errors import StorageError

CACHE_VERSION = 1


def cache_place() -> Path:
    """Return where the cache is or would be. Users who share a THAWTUNE_CACHE each get a folder in it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("THAWTUNE_CACHE") or home / "thawtune").expanduser().absolute()
    usual = root / f"v{CACHE_VERSION}"
    own = root / f"v{CACHE_VERSION}-{os.geteuid()}"
    is_anothers = os.path.exists(usual) and usual.stat().st_uid != os.geteuid()
    return own if is_anothers or os.path.exists(own) else usual


def cache_error(path: Path, error: OSError) -> StorageError:
    return StorageError(
        f"{path}: {error.strerror}. Free some space, or set THAWTUNE_CACHE to another local folder."
    )


def cache_folder() -> Path:
    """Return the cache, after making it or closing it to other users."""
    folder = cache_place()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.geteuid():
            raise StorageError(
                f"{folder} belongs to another user. Set THAWTUNE_CACHE to a folder of your own."
            )
        if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            folder.chmod(0o700)
    except OSError as error:
        raise cache_error(folder, error) from error
    return folder
