"""TensorBoard and Optuna Dashboard, fed from the records. Neither costs anything until it is opened."""

import json
import logging
import os
import tempfile
import threading
import urllib.parse
from collections.abc import Callable
from typing import Any

from werkzeug import Request, Response
from werkzeug.utils import redirect

from thawtune.search.analysis.results import Results
from thawtune.trainables.io.storage import Folder

# Optuna Dashboard has no read-only mode, and whatever were written to its copy would be lost.
_HIDDEN = """<style>
[aria-label="rename study"], [aria-label="delete study"], button:has([data-testid="AddBoxIcon"]),
.MuiButton-colorError, /* Fail Trial */
a[href$="/note"], .MuiCard-root:has([data-testid="EditIcon"]), h5:has(+ * [data-testid="EditIcon"])
{ display: none !important }
</style>"""


class _Mirror:
    def __init__(self, results: Callable[[], Results | None]) -> None:
        self._results = results
        self._lock = threading.Lock()
        self._shown: Results | None = None
        self._app: Any = None

    def _follow(self, results: Results) -> None:
        """Bring `_app` up to date."""
        raise NotImplementedError

    def _answer(self, request: Request, results: Results) -> Any:
        raise NotImplementedError

    def __call__(self, environ: dict[str, Any], respond: Any) -> Any:
        if (results := self._results()) is None:
            return Response("The sweep has not begun yet.", 503, {"Refresh": "2"})(environ, respond)
        with self._lock:
            if results is not self._shown:
                self._follow(results)
                self._shown = results
        return self._answer(Request(environ), results)(environ, respond)


class TensorBoardMirror(_Mirror):
    """Serves TensorBoard from event files of its own, because TensorBoard cannot read a bucket."""

    def __init__(self, results: Callable[[], Results | None], scratch: str) -> None:
        super().__init__(results)
        self._scratch = scratch

    def _start(self) -> None:
        from tensorboard import assets, default, program
        from tensorboard.backend.application import TensorBoardWSGIApp
        from tensorboard.backend.event_processing.data_ingester import LocalDataIngester

        logging.getLogger("tensorboard").setLevel(logging.ERROR)
        self._events = Folder(tempfile.mkdtemp(dir=self._scratch))
        self._logged: dict[int, int] = {}
        board = program.TensorBoard(default.get_plugins())
        board.configure(logdir=self._events.location)
        ingester = LocalDataIngester(board.flags)  # not started: `_follow` has it read
        self._runs = ingester.deprecated_multiplexer
        files = assets.get_default_assets_zip_provider()
        self._app = TensorBoardWSGIApp(
            board.flags, board.plugin_loaders, ingester.data_provider, files, self._runs
        )

    def _follow(self, results: Results) -> None:
        from thawtune.search.store.tensorboard_events import run_name, write_events

        if self._shown is None or self._shown.record.id != results.record.id:
            self._start()
        for trial in results.trials:
            if trial.epochs > (logged := self._logged.get(trial.trial, 0)):
                write_events(self._events, trial, logged)
                self._logged[trial.trial] = trial.epochs
                self._runs.AddRun(self._events / (name := run_name(trial)), name)
                self._runs.GetAccumulator(name).Reload()

    def _answer(self, request: Request, results: Results) -> Any:
        if request.path != "/" or request.query_string:
            return self._app
        # Smoothing would hide the best epoch of so short a curve.
        view = {"pinnedCards": json.dumps([{"plugin": "scalars", "tag": results.metric}]), "smoothing": 0}
        return redirect(f"/?{urllib.parse.urlencode(view)}")


class OptunaMirror(_Mirror):
    def _follow(self, results: Results) -> None:
        import optuna_dashboard

        from thawtune.search.strategies.study import WinnerStorage, whole_study

        storage = WinnerStorage()
        name = os.path.basename(results.folder.location)
        study = whole_study(results.trials, results.space, results.record.goal, storage, name)
        study.set_metric_names([results.metric])
        self._app = optuna_dashboard.wsgi(storage)

    def _answer(self, request: Request, results: Results) -> Any:
        if request.method not in ("GET", "HEAD"):
            reason = json.dumps({"reason": "This is a read-only view of a thawtune run folder."})
            return Response(reason, 405, {"Allow": "GET, HEAD"}, mimetype="application/json")
        if request.path == "/":
            return redirect("/dashboard/studies/0")
        if not request.path.startswith("/dashboard"):
            return self._app
        page = Response.from_app(self._app, request.environ, buffered=True)
        page.set_data(page.get_data().replace(b"</head>", f"{_HIDDEN}</head>".encode()))
        return page
