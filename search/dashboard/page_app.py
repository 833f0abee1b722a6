"""The live page's three addresses. None of them changes anything."""

import json
from typing import Any

from werkzeug import Request, Response
from werkzeug.exceptions import MethodNotAllowed, NotFound

from thawtune.search.dashboard.feed import Feed
from thawtune.search.page.document import chart_library, document

_HEADERS = {
    "Cache-Control": "no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def page_app(feed: Feed, title: str, about: dict[str, Any]) -> Any:
    """Return the live page's WSGI app. `about` is sent with every answer."""

    @Request.application
    def app(request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            raise MethodNotAllowed(["GET", "HEAD"])
        if request.path == "/":
            return Response(document(title, None), headers=_HEADERS, mimetype="text/html")
        if request.path == "/plotly.js":
            response = Response(chart_library(), headers=_HEADERS, mimetype="text/javascript")
            response.add_etag()
            return response.make_conditional(request)
        if request.path == "/news":
            news = json.dumps(feed.news(request.args.get("since", "")) | about, separators=(",", ":"))
            return Response(news, headers=_HEADERS, mimetype="application/json")
        raise NotFound

    return app
