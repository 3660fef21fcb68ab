"""The name of a project's action, workflows and check, which no other project may share."""

import re
from pathlib import Path

from pytest_llmeval.documents import Yaml
from pytest_llmeval.files import digest, read_bytes
from pytest_llmeval.scaffold.workflows import Setup

_NAME, _ACTIONS = "llmeval", ".github/actions"


def named_setup(top: Path, directory: str) -> Setup:
    """`directory` is the project's, from the repository's `top`. A project keeps its first name."""
    others = _projects(top)
    if own := next((setup for setup in others if Path(setup.directory) == Path(directory)), None):
        return own
    slug = re.sub(r"[^\w.]+", "-", directory).strip("-.")
    setup = _setup(f"{_NAME}-{slug}" if slug else _NAME, directory)
    # apps/a-b has the slug of apps/a/b, and bot-nightly the name of bot's nightly workflow.
    taken = {path.casefold() for other in others for path in other.workflows}
    if taken.isdisjoint(path.casefold() for path in setup.workflows):
        return setup
    return _setup(f"{setup.name}-{digest(directory, 6)}", directory)


def _setup(name: str, directory: str) -> Setup:
    slug = name.removeprefix(_NAME).removeprefix("-")
    return Setup(f"./{_ACTIONS}/{name}", name, f" ({slug})" if slug else "", directory)


def _projects(top: Path) -> list[Setup]:
    """Those that `init` has set up, as their actions tell."""
    found = []
    for path in sorted(top.glob(f"{_ACTIONS}/{_NAME}*/action.yml")):
        match Yaml(read_bytes(path), path).data:
            case {"inputs": {"working-directory": {"default": str(directory)}}}:
                found.append(_setup(path.parent.name, directory))
    return found
