"""The application, and the server that runs it on loopback."""

import contextlib
import secrets
import signal
import socket
from collections.abc import AsyncIterator, Callable

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from pytest_llmeval.dashboard import api, api_labels, api_versions
from pytest_llmeval.dashboard.bad_requests import explained
from pytest_llmeval.dashboard.guard import Guard
from pytest_llmeval.dashboard.pages import compare, history, judges, runs
from pytest_llmeval.dashboard.pages.frame import render
from pytest_llmeval.dashboard.project_path import ProjectPath
from pytest_llmeval.dashboard.site import Site, sentence
from pytest_llmeval.errors import InputError
from pytest_llmeval.history.database import Unavailable
from pytest_llmeval.history.store import NotFound
from pytest_llmeval.history.versions import Refused
from pytest_llmeval.views.html.engine import STATIC

HOST = "127.0.0.1"
_STATUS: dict[type, int] = {NotFound: 404, Refused: 409, Unavailable: 503}


def create_app(site: Site, token: str) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        site.job.close()

    # FastAPI's own documentation pages would load scripts from a CDN.
    app = FastAPI(
        title="llmeval",
        docs_url=None,
        redoc_url=None,
        openapi_url="/api/openapi.json",
        redirect_slashes=False,
        lifespan=lifespan,
    )
    app.state.site = site
    app.add_middleware(ProjectPath)
    app.add_middleware(Guard, token=token)
    for part in (api, api_labels, api_versions):
        app.include_router(part.router)
    for pages in (runs, history, compare, judges):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        status, message = _STATUS.get(type(error), 400), sentence(error)
    elif isinstance(error, RequestValidationError):
        status, message = 422, explained(error.errors())
    else:
        assert isinstance(error, HTTPException)
        status, message = error.status_code, f"{error.detail}."
    if not request.url.path.startswith("/api/"):
        if isinstance(error, NotFound) and getattr(request.state, "importing", False):
            status = 202
        return render(request, None, "problem", status, message=message, code=status)
    # A page shows a refusal itself, and a browser would log any status but 2xx as its fault.
    return api.answer({"error": message}, 200 if "x-llmeval-page" in request.headers else status)


def listen(port: int | None, usual: int) -> socket.socket:
    """With no port given, the usual one, or else any that is free."""
    try:
        return socket.create_server((HOST, usual if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((HOST, 0))
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"port {port} cannot be used: {cause}. Choose another --port.") from None


def serve(site: Site, listener: socket.socket, announce: Callable[[str], None]) -> None:
    token = secrets.token_urlsafe(32)
    # No access log, since the first address holds the token.
    settings = uvicorn.Config(
        create_app(site, token),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
    )
    # Accepted connections inherit it. Without it, each reply's body waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(signal, "SIGHUP"):  # a closed terminal must not leave a run spending money
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])
