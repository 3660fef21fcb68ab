from typing import Annotated

import typer

from pytest_llmeval.cli._history import Project, Url, connect
from pytest_llmeval.history import location

PORT = 8765


def serve(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- PYTEST ARGS]", help='Added to pytest by "Run all evals".'),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help=f"[default: {PORT}, or any that is free]"),
    ] = None,
    url: Url = None,
    project: Project = None,
) -> None:
    """Serve the dashboard on loopback, and print its address."""
    location.require("The dashboard", modules=(*location.MODULES, "fastapi", "uvicorn"))
    from pytest_llmeval.dashboard import app
    from pytest_llmeval.dashboard.importer import Importer
    from pytest_llmeval.dashboard.job import Job
    from pytest_llmeval.dashboard.site import Site

    def announce(address: str) -> None:
        typer.echo(f"The dashboard is at {address}\nCtrl-C stops it.")

    with app.listen(port, PORT) as listener:
        history, local = connect(url, project)
        job = Job(history.root, arguments or [], url)
        app.serve(Site(history, Importer(local, job), job), listener, announce)


def register(app: typer.Typer) -> None:
    app.command()(serve)
