"""Serves a WSGI app on loopback, to pages that know it by a local name."""

import contextlib
import re
import socketserver
import threading
from collections.abc import Iterator
from typing import Any
from wsgiref import simple_server

from thawtune.spaces.errors import InputError

HOST = "127.0.0.1"
_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 64  # a page asks for many pictures at once


class _QuietHandler(simple_server.WSGIRequestHandler):
    def log_message(self, *arguments: Any) -> None:
        """Log no requests."""


@contextlib.contextmanager
def serving(app: Any, flag: str, port: int | None, usual: int) -> Iterator[int]:
    """Serve the app, and yield its port: the one asked for, else the usual one, else any."""

    def local_only(environ: dict[str, Any], respond: Any) -> Any:
        # A web page could otherwise reach it under a name of its own that resolves to this machine.
        if _LOCAL.fullmatch(environ.get("HTTP_HOST", HOST)):
            return app(environ, respond)
        respond("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open this page as localhost or 127.0.0.1."]

    server = None
    for number in (usual, 0) if port is None else (port,):
        with contextlib.suppress(OSError, OverflowError):
            server = server or simple_server.make_server(HOST, number, local_only, _Server, _QuietHandler)
    if server is None:
        raise InputError(f"{flag}: cannot listen on port {port}. Choose another.")
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
