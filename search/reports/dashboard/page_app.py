"""The live page's addresses. None of them changes anything."""

import json
import re
from typing import Any

from werkzeug import Request, Response
from werkzeug.exceptions import MethodNotAllowed, NotFound

from thawtune.search.reports.dashboard.feed import Feed
from thawtune.search.reports.page.document import chart_library, document
from thawtune.search.reports.page.mistake_pictures import SERVED_SIDES

_HEADERS = {
    "Cache-Control": "no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_PICTURE = re.compile(rf"/pictures/(\w+)/([0-9]{{1,9}})/({'|'.join(SERVED_SIDES)})")


def _picture(feed: Feed, sweep_id: str, sample: str, size: str) -> Response:
    content = feed.picture(sweep_id, int(sample), SERVED_SIDES[size])
    if content is None:
        raise NotFound
    headers = _HEADERS | {"Cache-Control": "private, max-age=86400"}  # its address names the sweep
    return Response(content, headers=headers, mimetype="image/jpeg")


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
        if found := _PICTURE.fullmatch(request.path):
            return _picture(feed, *found.groups())
        raise NotFound

    return app
