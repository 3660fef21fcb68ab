"""What a pool, its launcher and its workers say to each other."""

import math
import struct
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Eval
from pytest_llmeval.runtime.deadlines import now


class Assignment(NamedTuple):
    """A worker's next case. It gets None in its place when it is to finish."""

    nodeid: str
    number: int
    result: Result | None  # from a resumed run
    only: list[str] | None  # the metrics to score, unless it is all
    may_start: bool  # if not, it waits to be sent True


class Hello(NamedTuple):
    name: str
    pid: int


class SetUp(NamedTuple):
    """Its first case has its fixtures, so its memory can be measured."""


class Added(NamedTuple):
    line: bytes
    learnt: Eval


class Amended(NamedTuple):
    key: tuple[str, str, int]
    changes: dict[str, Any]


class CaughtWarning(NamedTuple):
    text: str
    category: str
    filename: str
    line: int


class Next(NamedTuple):
    """Asked before teardown, which keeps the fixtures that the next case shares."""

    reports: list[dict[str, Any]]
    retiring: bool  # something has timed out, and may still be running
    seconds: float  # of its setup and call


class Done(NamedTuple):
    reports: list[dict[str, Any]]
    warnings: list[CaughtWarning]
    seconds: float  # this and the next are of its body and metrics
    cpu: float
    modules: list[Path]  # the project's, imported since the last time
    stopped: str | None  # the run
    should: tuple[bool | str, bool | str]  # pytest's own shouldfail and shouldstop


class Raised(NamedTuple):
    """What ends pytest's session, as it would have in its own process."""

    kind: str  # interrupt, exit or error
    text: str
    code: int | None = None


@dataclass
class Reports:
    """What pytest would have heard of a case, had it run in its own process."""

    phases: list[pytest.TestReport] = field(default_factory=list)
    warnings: list[CaughtWarning] = field(default_factory=list)
    whole: bool = False

    def replay(self, item: pytest.Item) -> None:
        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self.phases:
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        for text, category, filename, line in self.warnings:
            kind = type(category, (Warning,), {})  # its module may not be imported here
            message = warnings.WarningMessage(text, kind, filename, line)
            hook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": message,
                    "nodeid": item.nodeid,
                    "when": "runtest",
                    "location": None,
                }
            )


class Lease:
    """The time by which a worker must show that it runs. A file costs it no message."""

    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / name
        self._file: Any = None

    def renew(self, seconds: float) -> None:
        self._file = self._file or self._path.open("wb", buffering=0)
        self._file.seek(0)
        self._file.write(struct.pack("d", now() + seconds))

    def has_expired(self) -> bool:
        data = self._path.read_bytes() if self._path.exists() else b""
        return now() > (struct.unpack("d", data)[0] if data else math.inf)

    def end(self) -> None:
        self._path.unlink(missing_ok=True)
