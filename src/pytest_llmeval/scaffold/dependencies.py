"""How a runner gets the application's own dependencies."""

import glob
import shlex
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_text
from pytest_llmeval.project import relative
from pytest_llmeval.scaffold.install_source import DISTRIBUTION

# A lock can name llmeval by a path that only this machine has.
_SYNC = f"uv sync --frozen --inexact --active --no-install-package {DISTRIBUTION}"


class Dependencies(NamedTuple):
    command: str  # run in the project's folder
    file: Path  # which lists them


def find_dependencies(root: Path, top: Path) -> Dependencies | None:
    """From the nearest folder that lists any, up to the repository's `top`."""
    for folder in _upwards(root, top):
        if found := _listed_in(folder, top):
            move = f"cd {shlex.quote(relative(folder, root))} && " if folder != root else ""
            return Dependencies(move + found.command, found.file)
    return None


def _listed_in(folder: Path, top: Path) -> Dependencies | None:
    project, tables = folder / "pyproject.toml", _tables(folder)
    owner = _workspace_of(folder, top) if "project" in tables else None
    if (lock := (owner or folder) / "uv.lock").is_file():
        # uv finds a workspace's lock by itself, and installs only what this folder's package needs.
        return Dependencies(_SYNC + (" --all-packages" if _workspace(folder) else ""), lock)
    if (requirements := folder / "requirements.txt").is_file():
        return Dependencies("uv pip install -r requirements.txt", requirements)
    if "build-system" in tables:
        return Dependencies("uv pip install -e .", project)
    if (setup := folder / "setup.py").is_file():
        return Dependencies("uv pip install -e .", setup)
    if "project" in tables:
        return Dependencies("uv pip install -r pyproject.toml", project)
    return None


def _workspace_of(member: Path, top: Path) -> Path | None:
    """As in uv, only the nearest pyproject.toml above a package can claim it."""
    above = (folder for folder in _upwards(member, top)[1:] if (folder / "pyproject.toml").exists())
    if (owner := next(above, None)) is None:
        return None

    def lists(key: str) -> bool:
        # Path.glob would refuse the pattern ".".
        return any(
            owner / name == member
            for pattern in _workspace(owner).get(key, [])
            for name in glob.glob(pattern, root_dir=owner, recursive=True)  # noqa: PTH207
        )

    return owner if lists("members") and not lists("exclude") else None


def _workspace(folder: Path) -> Any:
    return _tables(folder).get("tool", {}).get("uv", {}).get("workspace", {})


def _tables(folder: Path) -> dict[str, Any]:
    project = folder / "pyproject.toml"
    try:
        return tomllib.loads(read_text(project)) if project.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not valid TOML: {error}. Correct it.", project) from None


def _upwards(start: Path, top: Path) -> list[Path]:
    return [folder for folder in (start, *start.parents) if folder.is_relative_to(top)]
