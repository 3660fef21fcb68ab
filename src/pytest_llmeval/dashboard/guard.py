"""Who may use the dashboard: whoever has its token, from its own pages or from no page at all.

A cookie stands in for the token on later pages. Browsers send a cookie to every port of its host,
so this one is bound to a random path, `base`, under which the pages link to each other. No other
server knows that path, and the path is of no use without the cookie.
"""

import re
import secrets
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pytest_llmeval.views.html.engine import environment

MAX_BODY = 64_000
_COOKIE = "llmeval-session"
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "style-src-attr 'unsafe-inline'; font-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token
        self.base, self.session = f"/{secrets.token_hex(8)}", secrets.token_urlsafe(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        first, _, rest = scope["path"][1:].partition("/")
        if in_base := _same(f"/{first}", self.base):
            scope["path"] = f"/{rest}"
        request = Request(scope)
        request.state.base, request.state.in_browser = self.base, in_base
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        # Where a page asks for the token, the whole printed address will do.
        given = request.query_params.get("token", "").rpartition("token=")[2].strip()
        in_url = _same(given, self.token)
        refusal = _refusal(
            request,
            in_url or _same(bearer, self.token),
            in_base and _same(request.cookies.get(_COOKIE, ""), self.session),
        )

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                static = scope["path"].startswith("/static/")
                headers["cache-control"] = "no-cache" if static else "no-store"
                if in_url and not refusal:
                    value = f"{_COOKIE}={self.session}; Path={self.base}; HttpOnly; SameSite=Strict"
                    headers.append("set-cookie", value)
            await send(message)

        app = _refused(request, *refusal) if refusal else self.app
        return await app(scope, receive, guarded)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _refused(request: Request, status: int, message: str) -> Response:
    """A link from another browser, or from before a restart, opens once it is given the token."""
    if status != 401 or "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(message, status)
    # Less an earlier server's base. With two slashes at its start, a path would name a host.
    path = re.sub(r"^(/[0-9a-f]{16}(?=/|$))?/*", "/", request.scope["path"])
    query = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
    page = environment().get_template("pages/token.html")
    wrong = "token" in request.query_params
    return HTMLResponse(page.render(path=quote(path, "/@"), query=query, wrong=wrong), status)


def _refusal(request: Request, has_token: bool, has_cookie: bool) -> tuple[int, str] | None:
    headers = request.headers
    host, origin = headers.get("host", ""), headers.get("origin")
    # Any other name is one that a stranger's DNS has pointed here. The port may be a tunnel's.
    if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", host):
        return 403, "The dashboard answers only as 127.0.0.1 or localhost."
    if origin is not None and origin != f"http://{host}":
        return 403, "The dashboard takes no requests from other sites."
    if not has_token:
        if not has_cookie:
            return 401, "Open the address that `llmeval serve` printed, with its token."
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if foreign or (origin is None and request.method not in ("GET", "HEAD")):
            return 403, "The dashboard takes no requests from other sites."
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
        return 413, f"A request's body needs a Content-Length of at most {MAX_BODY:,} bytes."
    return None
