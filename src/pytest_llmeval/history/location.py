"""Which database and which project a checkout uses."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from pytest_llmeval.errors import InputError
from pytest_llmeval.project import HISTORY
from pytest_llmeval.runs.holdings import mark_file

URL_VARIABLE = "LLMEVAL_HISTORY"
PROJECT_VARIABLE = "LLMEVAL_PROJECT"
FILE = HISTORY
DEFAULT_PROJECT = "default"
MODULES = ("sqlalchemy", "alembic", "fsspec")


def mark(folder: Path) -> None:
    """Note in a starting run's folder that the run is meant for the history now set."""
    if url := os.environ.get(URL_VARIABLE):
        with suppress(OSError):  # the run's log, which is written next, reports it
            mark_file(folder, url).touch()


def installed(modules: tuple[str, ...] = MODULES) -> bool:
    return all(map(find_spec, modules))


def in_use(root: Path, asked: str | None, names: list[str]) -> bool:
    """Whether a command that can do without the history should look these names up in it."""
    return bool(asked) or (((root / FILE).exists() or "baseline" in names) and installed())


def require(what: str, extra: str = "dashboard", modules: tuple[str, ...] = MODULES) -> None:
    if not installed(modules):
        raise InputError(
            f"{what} needs the {extra} extra. Install it from llmeval's folder or git URL: "
            f'pip install "PATH_TO_LLMEVAL[{extra}]"'
        )
