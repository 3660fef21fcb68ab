from pathlib import Path
from typing import Annotated

import typer

from pytest_llmeval.errors import InputError


def init(
    model: Annotated[str, typer.Option(help="The model for the policy to name.")] = "gpt-4.1-mini",
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL_OR_PATH",
            help="From where CI installs llmeval. [default: where this copy came from]",
        ),
    ] = None,
) -> None:
    """Set up this folder: an example eval, the policy and the GitHub workflows.

    It asks nothing and overwrites nothing.
    """
    from pytest_llmeval.scaffold.project import scaffold

    if not model.strip():
        raise InputError("--model is empty. Give a model's name.")
    for line in scaffold(Path.cwd(), model, source):
        typer.echo(line)


def register(app: typer.Typer) -> None:
    app.command()(init)
