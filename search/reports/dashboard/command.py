"""`thawtune dashboard`: the live page, TensorBoard and Optuna Dashboard, each on a port of its own."""

import contextlib
import os
import signal
import tempfile
import threading
import warnings

from thawtune.search.progress import printable
from thawtune.search.reports.dashboard.feed import Feed
from thawtune.search.reports.dashboard.mirrors import OptunaMirror, TensorBoardMirror
from thawtune.search.reports.dashboard.page_app import page_app
from thawtune.search.reports.dashboard.server import HOST, Access, serving
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import InputError
from thawtune.trainables.io.storage import shell_path


def _is_awaited(folder: RunFolder) -> bool:
    """Return whether a sweep may yet begin there. A folder that has none and can take none is refused."""
    try:
        folder.check_is_new()
    except InputError:
        folder.sweep()
        return False
    return True


def serve(
    location: str, port: int | None, tensorboard_port: int | None, optuna_port: int | None, explains: bool
) -> None:
    """Serve the dashboards until Ctrl-C or SIGTERM."""
    folder = RunFolder(location)
    is_awaited = _is_awaited(folder)
    feed = Feed(folder, explains)
    # Optuna's warnings are meant for programmers, and some name this package as their source.
    warnings.filterwarnings("ignore", module=r"optuna|thawtune\.search\.reports\.dashboard")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        access = Access()
        board = access.guard(TensorBoardMirror(feed.results, scratch))
        tools = {
            "TensorBoard": stack.enter_context(serving(board, "--tensorboard-port", tensorboard_port, 6006)),
            "Optuna Dashboard": stack.enter_context(
                serving(access.guard(OptunaMirror(feed.results)), "--optuna-port", optuna_port, 8080)
            ),
        }
        app = page_app(
            feed, os.path.basename(folder.location), {"tools": tools, "folder": shell_path(folder.location)}
        )
        ports = {"Dashboard": stack.enter_context(serving(access.guard(app), "--port", port, 8400))} | tools
        for name, number in ports.items():
            print(f"{name + ':':<18}http://{HOST}:{number}/?token={access.token}")
        if is_awaited:
            print(printable(f"Waiting for a sweep to begin in {folder.location}"))
        print("Press Ctrl-C to stop.", flush=True)
        threading.Event().wait()
