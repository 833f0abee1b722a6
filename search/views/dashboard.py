"""Serves TensorBoard and Optuna Dashboard on loopback, from a local copy that follows the run folder."""

import contextlib
import json
import logging
import os
import signal
import socketserver
import tempfile
import threading
import time
import urllib.parse
import warnings
from collections.abc import Iterator
from typing import Any
from wsgiref import simple_server

import optuna
import optuna_dashboard
from tensorboard import default, program

from thawtune.search.analysis.results import Results
from thawtune.search.scheduling import study
from thawtune.search.views.events import write_events
from thawtune.spaces.errors import InputError, StorageError
from thawtune.trainables.io.storage import Folder

_HOST = "127.0.0.1"
_POLL_SECONDS = 3


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True


class _QuietHandler(simple_server.WSGIRequestHandler):
    def log_message(self, *arguments: Any) -> None:
        """Requests are not logged."""


class Mirror:
    """Event files and an Optuna study, built from the records. TensorBoard alone could not read a bucket."""

    def __init__(self, results: Results, events: Folder) -> None:
        self._events, self._space = events, results.space
        self.storage = optuna.storages.InMemoryStorage()
        name = os.path.basename(results.folder.location)
        self._study = study.new_study(results.record.goal, storage=self.storage, study_name=name)
        self._study.set_metric_names([results.metric])
        self._logged: dict[int, int] = {}
        self._told: set[int] = set()

    def follow(self, results: Results) -> None:
        for trial in results.trials:
            if trial.epochs > (logged := self._logged.get(trial.trial, 0)):
                write_events(self._events, trial, logged)
                self._logged[trial.trial] = trial.epochs
            if (
                not trial.is_open
                and (results.is_fit or trial.role == "searched")
                and trial.trial not in self._told
            ):
                self._study.add_trial(study.frozen(trial, self._space.tuned))
                self._told.add(trial.trial)


@contextlib.contextmanager
def _serving(app: Any, flag: str, port: int | None, usual: int) -> Iterator[str]:
    def local_only(environ: dict[str, Any], respond: Any) -> Any:
        # A web page could otherwise reach it under a name of its own that resolves to this machine.
        if environ.get("HTTP_HOST", _HOST).rsplit(":", 1)[0] in (_HOST, "localhost", "[::1]"):
            return app(environ, respond)
        respond("403 Forbidden", [])
        return [b"Open this page as localhost or 127.0.0.1."]

    server = None
    for number in (usual, 0) if port is None else (port,):
        with contextlib.suppress(OSError, OverflowError):
            server = server or simple_server.make_server(_HOST, number, local_only, _Server, _QuietHandler)
    if server is None:
        raise InputError(f"{flag}: cannot listen on port {port}. Choose another.")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://{_HOST}:{server.server_port}/"
    finally:
        server.shutdown()
        server.server_close()


def _tensorboard_app(folder: str, metric: str) -> Any:
    made = []

    class Unserved(program.TensorBoardServer):
        def __init__(self, app: Any, flags: Any) -> None:
            made.append(app)

        def serve_forever(self) -> None:
            """The app is served beside Optuna's."""

        def get_url(self) -> str:
            return ""

    board = program.TensorBoard(default.get_plugins(), server_class=Unserved)
    # The fast loader is a process of its own with its own port.
    board.configure(logdir=folder, load_fast="false", reload_interval=_POLL_SECONDS, reload_multifile=True)
    board.launch()

    def with_the_metric_on_top(environ: dict[str, Any], respond: Any) -> Any:
        if environ["PATH_INFO"] != "/" or environ.get("QUERY_STRING"):
            return made[0](environ, respond)
        # Smoothing would hide the best epoch of so short a curve.
        view = {"pinnedCards": json.dumps([{"plugin": "scalars", "tag": metric}]), "smoothing": 0}
        respond("302 Found", [("Location", f"/?{urllib.parse.urlencode(view)}")])
        return []

    return with_the_metric_on_top


def serve(location: str, tensorboard_port: int | None, optuna_port: int | None) -> None:
    """Until Ctrl-C or SIGTERM."""
    results = Results(location)
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    # Optuna's warnings are meant for programmers, and some name this module as their source.
    warnings.filterwarnings("ignore", module=r"optuna|thawtune\.search\.views\.dashboard")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        mirror = Mirror(results, Folder(scratch))
        mirror.follow(results)
        board = stack.enter_context(
            _serving(_tensorboard_app(scratch, results.metric), "--tensorboard-port", tensorboard_port, 6006)
        )
        trials_app = optuna_dashboard.wsgi(mirror.storage)
        trials = stack.enter_context(_serving(trials_app, "--optuna-port", optuna_port, 8080))
        print(f"TensorBoard:      {board}\nOptuna Dashboard: {trials}")
        print("Press Ctrl-C to stop both.", flush=True)
        while True:
            time.sleep(_POLL_SECONDS)
            with contextlib.suppress(StorageError):  # the next poll may reach it again
                mirror.follow(Results(location))
