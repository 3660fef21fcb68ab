"""Another project's pages live under /@NAME, so that every link and address names the project."""

from urllib.parse import quote, unquote

from starlette.types import ASGIApp, Receive, Scope, Send


def project_path(name: str) -> str:
    # Quoted twice: the server unquotes a path once, and a name may hold a slash.
    return "/@" + quote(quote(name, safe=""))


class ProjectPath:
    """Moves the name from the path to `request.state.project`, and adds it to `base`."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            state = scope["state"]
            state["root"], state["project"] = state["base"], ""
            if scope["path"].startswith("/@"):
                name, _, rest = scope["path"][2:].partition("/")
                scope["path"], state["project"] = f"/{rest}", unquote(name)
                state["base"] += project_path(state["project"])
        await self.app(scope, receive, send)
