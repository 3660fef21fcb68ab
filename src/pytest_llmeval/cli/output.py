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
    """They hold users' and models' text, which must not act on the terminal."""
    from pytest_llmeval.views.terminal import inert

    for text, colour in lines:
        fg = colour if colour not in ("", "bold") else None
        typer.secho(inert(text), bold=colour == "bold", fg=fg)


def say(text: str) -> None:
    print_lines([(text, "")])


def print_json(value: object) -> None:
    from pytest_llmeval.views.values import as_json

    typer.echo(as_json(value))
