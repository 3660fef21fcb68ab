"""How a command opens the history."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from pytest_llmeval.cli.output import project_root
from pytest_llmeval.errors import InputError, suggestion
from pytest_llmeval.history import location

if TYPE_CHECKING:
    from pytest_llmeval.history.local import LocalRuns
    from pytest_llmeval.history.store import History

Url = Annotated[
    str | None,
    typer.Option(
        "--history",
        metavar="URL",
        envvar=location.URL_VARIABLE,
        help=f"postgresql://… or sqlite:///… [default: {location.FILE}]",
    ),
]
Project = Annotated[
    str | None, typer.Option(metavar="NAME", help="Another project than this checkout's own.")
]


def connect(url: str | None, project: str | None) -> "tuple[History, LocalRuns]":
    location.require("The history")
    from pytest_llmeval.history.local import open_history

    return open_history(project_root(), url, project)


@contextmanager
def opened(url: str | None, project: str | None, sync: bool = True) -> Iterator["History"]:
    history, local = connect(url, project)
    try:
        if sync:
            local.sync()
            if project and project not in (known := [local.history.project, *history.projects()]):
                raise InputError(f"no project is named {project!r}. {suggestion(project, known)}")
        for problem in local.problems.values():
            typer.secho(problem, fg="yellow", err=True)
        yield history
        if not sync:  # it has imported or restored runs itself
            from pytest_llmeval.history.holdings import note_holdings

            note_holdings(history)
    finally:
        history.database.close()
