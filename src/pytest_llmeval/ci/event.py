"""What GitHub Actions tells a step about the run that it is part of."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_llmeval.documents import parse_json
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_text


@dataclass(frozen=True)
class Event:
    name: str
    payload: dict[str, Any]

    @property
    def action(self) -> str:
        return str(self.payload.get("action", ""))

    @property
    def pull(self) -> dict[str, Any]:
        """Empty, unless this is a `pull_request` event."""
        return self.payload["pull_request"] if self.name == "pull_request" else {}

    @property
    def from_fork(self) -> bool:
        # The repository is null once the fork has been deleted.
        return bool(self.pull) and (self.pull["head"]["repo"] or {}).get("full_name") != variable(
            "GITHUB_REPOSITORY"
        )

    @property
    def queued_pull(self) -> int | None:
        """The pull request that a merge group adds to the queue. Only its ref's name tells."""
        found = re.search(r"/pr-(\d+)-\w+$", self.payload["merge_group"]["head_ref"])
        return int(found[1]) if found else None

    @property
    def first_attempt(self) -> bool:
        return os.environ.get("GITHUB_RUN_ATTEMPT", "1") == "1"


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise InputError(
            f"{name} is not set: this command is a step of the GitHub action. "
            "Anywhere else, run `pytest` and `llmeval gate`."
        )
    return value


def read_event() -> Event:
    path = Path(variable("GITHUB_EVENT_PATH"))
    return Event(variable("GITHUB_EVENT_NAME"), parse_json(read_text(path), path))


def run_url(run: int | None = None) -> str | None:
    """The page of a workflow run, with its summary and artifacts. By default, this run's."""
    server, repository, own = (
        os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")
    )
    return f"{server}/{repository}/actions/runs/{run or own}" if server and own else None
