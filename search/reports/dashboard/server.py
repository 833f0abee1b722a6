"""Serves a WSGI app on loopback, to pages that know it by a local name and have the dashboard's token."""

import contextlib
import hmac
import re
import secrets
import socketserver
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode
from wsgiref import simple_server

from werkzeug import Request, Response
from werkzeug.http import dump_cookie

from thawtune.spaces.errors import InputError

_REFUSAL = "Open the address that `thawtune dashboard` printed, with its token."
HOST = "127.0.0.1"
_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Access:
    """A request has the token in its address, in an `Authorization: token ...` header, or in a cookie."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(24)
        # A browser sends a host's cookies to all of its ports, so each dashboard has a name of its own.
        self._cookie = f"thawtune-{secrets.token_hex(4)}"

    def _is_token(self, given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(errors="replace"), self.token.encode())

    def guard(self, app: Any) -> Any:
        """Wrap a WSGI app so that it needs the token."""

        def guarded(environ: dict[str, Any], respond: Any) -> Any:
            request = Request(environ, populate_request=False)
            in_header = request.headers.get("Authorization", "").partition(" ")[2]
            if self._is_token(request.args.get("token")):
                return self._log_in(app, request, respond)
            if self._is_token(request.cookies.get(self._cookie)) or self._is_token(in_header):
                return app(environ, respond)
            return Response(_REFUSAL, 403)(environ, respond)

        return guarded

    def _log_in(self, app: Any, request: Request, respond: Any) -> Any:
        """Answer as if the address had no token, and set the cookie."""

        def with_cookie(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            cookie = dump_cookie(self._cookie, self.token, httponly=True, samesite="Strict")
            headers = [
                (name, self._kept_in(value) if name == "Location" else value) for name, value in headers
            ]
            return respond(
                status, [*headers, ("Set-Cookie", cookie), ("Referrer-Policy", "no-referrer")], *error
            )

        others = [(key, value) for key, value in request.args.items(multi=True) if key != "token"]
        return app(request.environ | {"QUERY_STRING": urlencode(others)}, with_cookie)

    def _kept_in(self, location: str) -> str:
        """Add the token to a redirect within this server, for a client without cookies."""
        if not location.startswith("/") or location.startswith("//"):
            return location
        return f"{location}{'&' if '?' in location else '?'}token={self.token}"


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
