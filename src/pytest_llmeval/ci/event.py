"""What GitHub Actions tells a step about the run that it is part of."""

import os
from pathlib import Path

import msgspec

from pytest_llmeval.documents import parse_json
from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_text


class Repository(msgspec.Struct):
    full_name: str


class Branch(msgspec.Struct):
    sha: str
    ref: str
    repo: Repository | None = None  # null once a fork has been deleted


class Label(msgspec.Struct):
    name: str

    def is_named(self, name: str) -> bool:
        return self.name.casefold() == name.casefold()


class Pull(msgspec.Struct):
    number: int
    head: Branch
    base: Branch
    labels: list[Label]
    state: str = "open"
    merged: bool | None = None

    def has_label(self, name: str) -> bool:
        return any(label.is_named(name) for label in self.labels)

    def is_same_change(self, other: "Pull") -> bool:
        return (self.head.sha, self.base.ref) == (other.head.sha, other.base.ref)


class MergeGroup(msgspec.Struct):
    base_sha: str
    head_sha: str
    head_ref: str


class WorkflowRun(msgspec.Struct):
    id: int
    conclusion: str | None
    head_sha: str
    head_branch: str | None
    head_repository: Repository | None
    workflow_id: int = 0
    updated_at: str = ""  # in UTC, so the order of the texts is that of the times


class Event(msgspec.Struct):
    """Its name, and the parts of its payload that we read."""

    name: str = ""
    action: str = ""
    pull: Pull | None = msgspec.field(default=None, name="pull_request")
    label: Label | None = None
    merge_group: MergeGroup | None = None
    workflow_run: WorkflowRun | None = None

    @property
    def from_fork(self) -> bool:
        pull = self.pull
        return pull is not None and pull.head.repo != Repository(variable("GITHUB_REPOSITORY"))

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
    try:
        event = msgspec.convert(parse_json(read_text(path), path), Event)
    except msgspec.ValidationError as error:
        raise InputError(f"is no event that we know: {error}. Upgrade llmeval.", path) from None
    event.name = variable("GITHUB_EVENT_NAME")
    if event.name != "pull_request":  # others, such as pull_request_target, name one too
        event.pull = None
    elif event.pull is None:  # it would be held against its own baseline
        raise InputError("names no pull request. Push a commit to start another run.", path)
    return event


def run_url(run: int | None = None) -> str | None:
    """The page of a workflow run, with its summary and artifacts. By default, this run's."""
    server, repository, own = (
        os.environ.get(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")
    )
    return f"{server}/{repository}/actions/runs/{run or own}" if server and own else None
