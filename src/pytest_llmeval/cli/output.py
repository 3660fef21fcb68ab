"""What the commands share: the project's root, and printing."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import typer

from pytest_llmeval.project import find_root


def project_root() -> Path:
    return find_root(Path.cwd())


def width() -> int:
    return shutil.get_terminal_size((100, 24)).columns


def print_lines(lines: Iterable[tuple[str, str]]) -> None:
    for text, colour in lines:
        typer.secho(text, bold=colour == "bold", fg=colour if colour not in ("", "bold") else None)


def print_json(value: object) -> None:
    from pytest_llmeval.views.values import as_json

    typer.echo(as_json(value))
