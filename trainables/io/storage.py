"""A folder on a disk, a shared mount or S3, in which every file is written atomically."""

import contextlib
import errno
import functools
import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from thawtune.spaces.errors import InputError, StorageError
from thawtune.trainables.io import access

if TYPE_CHECKING:
    import pyarrow.fs

T = TypeVar("T")
Location = str | os.PathLike[str]  # a path or an s3:// address
RETRY_SECONDS = 300  # how long a bucket that has answered before may be unreachable
PARTIAL = ".partial"


def is_remote(location: str) -> bool:
    return "://" in location


@functools.cache
def _bucket(name: str) -> "pyarrow.fs.FileSystem":
    import pyarrow.fs

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    # Left to itself pyarrow asks Amazon for the region, even of a bucket at another endpoint.
    try:
        region = (region or "us-east-1") if endpoint else pyarrow.fs.resolve_s3_region(name)
    except OSError:  # as in Amazon's separate partitions, or behind a regional gateway
        if region is None:
            raise
    # Unless its opening is delayed, the smallest file is an upload in parts, which takes three requests.
    return pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint, region=region, request_timeout=60, allow_delayed_open=True
    )


def locate(location: str) -> "tuple[pyarrow.fs.FileSystem, str]":
    """Return the file system of a path or an s3:// address, and the path within it."""
    import pyarrow.fs

    if not is_remote(location):
        return pyarrow.fs.LocalFileSystem(), location
    scheme, _, path = location.partition("://")
    if scheme.lower() != "s3":
        raise InputError(f"{location}: give a path or an s3:// address.")
    return _bucket(path.partition("/")[0]), path


def with_retries(action: Callable[[], T], location: str, retry_seconds: float) -> T:
    """Run `action`, and retry while a bucket is unreachable. A missing file raises FileNotFoundError."""
    deadline = time.monotonic() + (retry_seconds if is_remote(location) else 0)
    while True:
        try:
            return action()
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(location) from None
        except OSError as error:
            if time.monotonic() >= deadline or "ACCESS_DENIED" in str(error):
                cause = os.strerror(error.errno) if error.errno else error
                raise StorageError(f"{location}: {cause}") from error
            time.sleep(1)


def _write_stream(fs: "pyarrow.fs.FileSystem", path: str, pieces: Iterable[Any]) -> None:
    with fs.open_output_stream(path, compression=None) as stream:
        for piece in pieces:
            stream.write(piece)


def _sync(path: str) -> None:
    """Wait until a file's content, or a folder's list of names, would outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot, above all for folders
            raise
    finally:
        os.close(descriptor)


def _make_folder(path: str) -> None:
    if not os.path.isdir(path):
        above = os.path.dirname(path)
        _make_folder(above)
        os.makedirs(path, exist_ok=True)
        with contextlib.suppress(PermissionError):  # a folder may allow writing and forbid listing
            _sync(above)


def shell_path(location: str) -> str:
    """Return a folder as the user would type it."""
    near = location if is_remote(location) else os.path.relpath(location)
    return shlex.quote(location if near.startswith(("..", "-")) else near)


class Folder:
    def __init__(self, location: str | os.PathLike[str], shown: Iterable[str] | None = None) -> None:
        """With `shown`, the file that it writes is no more open to other users than those paths."""
        self._shown = shown
        name = os.fspath(location)
        self.location = name.rstrip("/") if is_remote(name) else os.path.abspath(os.path.expanduser(name))
        self._retry_seconds = 0.0  # a bucket that never answered is more likely misnamed than down

    def __truediv__(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _do(self, name: str, action: "Callable[[pyarrow.fs.FileSystem, str], T]") -> T:
        location = self / name if name else self.location
        result = with_retries(lambda: action(*locate(location)), location, self._retry_seconds)
        self._retry_seconds = RETRY_SECONDS
        return result

    def read(self, name: str) -> bytes:
        def read(fs: "pyarrow.fs.FileSystem", path: str) -> bytes:
            with fs.open_input_stream(path, compression=None) as stream:
                return bytes(stream.read())

        return self._do(name, read)

    def write(self, name: str, content: Any) -> None:
        """Write bytes or another buffer as one file."""
        if not is_remote(self.location):
            self.write_pieces(name, lambda: [content])
            return

        def put(fs: "pyarrow.fs.FileSystem", path: str) -> None:
            # pyarrow cannot abandon an upload: however its stream is left, the object is published.
            # So nothing may raise while it is open, and Ctrl-C raises in the main thread alone.
            with ThreadPoolExecutor(1) as thread:
                # A pool that is interrupted while it starts its thread does not wait for that thread,
                # and the write could then land after a later one. So the thread starts on nothing.
                thread.submit(lambda: None).result()
                thread.submit(_write_stream, fs, path, [content]).result()

        self._do(name, put)

    def write_pieces(self, name: str, pieces: Callable[[], Iterable[Any]]) -> None:
        """Write the buffers that `pieces()` yields as one file."""
        if not is_remote(self.location):
            self.write_local(name, lambda path: _write_stream(*locate(path), pieces()))
            return
        import pyarrow

        with tempfile.TemporaryDirectory() as scratch:  # whole on a disk first
            with_retries(
                lambda: _write_stream(*locate(f"{scratch}/whole"), pieces()), self / name, self._retry_seconds
            )
            with pyarrow.memory_map(f"{scratch}/whole") as whole:
                self.write(name, whole.read_buffer())

    def write_local(self, name: str, writer: Callable[[str], None]) -> None:
        """Write a file on a disk. `writer` fills a temporary file, which is then renamed."""

        def write_and_rename(fs: "pyarrow.fs.FileSystem", path: str) -> None:
            partial = f"{path}.{uuid.uuid4().hex[:8]}{PARTIAL}"
            _make_folder(os.path.dirname(path))
            try:
                if self._shown is not None:
                    access.create_restricted(partial, self._shown)
                writer(partial)
                _sync(partial)
                fs.move(partial, path)
                with contextlib.suppress(PermissionError):
                    _sync(os.path.dirname(path))
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(partial)

        try:
            self._do(name, write_and_rename)
        except FileNotFoundError:
            raise StorageError(f"{self / name}: its folder cannot be made.") from None

    def restrict(self, shown: Iterable[str]) -> None:
        """Make the folder, and close it to users who cannot read these paths. A bucket is left as it is."""

        def make_and_restrict(fs: "pyarrow.fs.FileSystem", path: str) -> None:
            _make_folder(path)
            access.restrict(path, shown)

        if not is_remote(self.location):
            try:
                self._do("", make_and_restrict)
            except FileNotFoundError:
                raise StorageError(f"{self.location}: this folder cannot be made.") from None

    def upload(self, name: str, source: str) -> None:
        """Copy a file from a path or an address, without holding it in memory."""

        def pieces() -> Iterable[bytes]:
            fs, path = locate(source)
            with fs.open_input_stream(path, compression=None) as stream:
                yield from iter(lambda: stream.read(2**24), b"")

        self.write_pieces(name, pieces)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._do(name, lambda fs, path: fs.delete_file(path))

    def _entries(self, name: str) -> "list[pyarrow.fs.FileInfo]":
        from pyarrow.fs import FileSelector

        return self._do(
            name, lambda fs, path: list(fs.get_file_info(FileSelector(path, allow_not_found=True)))
        )

    def sizes(self, name: str = "") -> dict[str, int]:
        """Return the size of each entry of a subfolder, by name. A missing folder has no entries."""
        return {info.base_name: info.size or 0 for info in self._entries(name)}

    def entries(self) -> dict[str, bool]:
        """Return whether each entry is a folder, by name."""
        if is_remote(self.location):
            return {info.base_name: not info.is_file for info in self._entries("")}

        def scan() -> dict[str, bool]:  # pyarrow would ask for each file's size, and needs names in UTF-8
            with os.scandir(self.location) as found:
                return {entry.name: entry.is_dir() for entry in found}

        return with_retries(scan, self.location, 0)

    def stamps(self, name: str = "") -> dict[str, tuple[int, int]]:
        """Return the size of each file of a subfolder and the time of its last change, by name."""
        return {info.base_name: (info.size, info.mtime_ns) for info in self._entries(name) if info.is_file}
