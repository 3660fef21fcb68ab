"""Watches the fixtures that outlive a case, since each worker and trial sets them up again."""

import os
import re
from collections.abc import Generator
from typing import Any

import pytest

from pytest_llmeval.errors import TimedOut
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.runtime.alarms import alarm
from pytest_llmeval.runtime.context import alone, process
from pytest_llmeval.runtime.deadlines import Deadline, now, under

_CONTENDED = re.compile(
    r"in use|\block(ed|s)?\b|already|exists|busy|being (used|accessed)|temporarily unavailable"
    r"|only one usage",
    re.I,
)
_HINT = (
    "Each worker process sets fixtures up for itself. If another process holds this port, lock or "
    "database, set `isolation: thread`, or give each worker its own."
)
_SLOWER = 20  # times that a setup may take longer than it did elsewhere, beyond `timeout`


class SharedFixtures:
    def __init__(self, gateway: Gateway, timeout: float) -> None:
        self._gateway, self._timeout = gateway, timeout
        self.has_workers = False
        self.trial = 0  # that they are being set up for
        self._repeating: set[str] = set()

    def repeat_a_draw(self, item: Any) -> bool:
        """Whether one of its fixtures hands on the draw of an earlier trial."""
        return not self._repeating.isdisjoint(item.fixturenames)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        module = getattr(fixturedef.func, "__module__", None) or ""
        if fixturedef.scope != "function" and not module.startswith(("_pytest", "pytest_llmeval")):
            return (yield from self._shared(fixturedef.argname, (module, fixturedef.argname)))
        try:
            return (yield)
        except Exception as error:
            self._blame_others(error, worked_elsewhere=False)
            raise

    def _shared(self, name: str, key: tuple[str, str]) -> Generator[None, Any, Any]:
        """What it does belongs to no one case."""
        __tracebackhide__ = True
        shared, began, strays = self._gateway.shared, now(), process.strays
        pid, took = shared.get(key) or (os.getpid(), 0.0)
        elsewhere = self.has_workers and pid != os.getpid()
        try:
            with alone(None):
                value = (yield from self._in_time(name, took)) if elsewhere else (yield)
        except Exception as error:
            self._blame_others(error, worked_elsewhere=elsewhere)
            raise
        shared.put(key, (os.getpid(), max(took, now() - began)))
        repeats = shared.repeats((*key, "calls"), self.trial, process.strays > strays)
        (self._repeating.add if repeats else self._repeating.discard)(name)
        return value

    def _in_time(self, name: str, took: float) -> Generator[None, Any, Any]:
        """One that waits for a lock which another process keeps would hang the run."""
        seconds = self._timeout + _SLOWER * took
        try:
            with under(Deadline(seconds)), alarm(seconds):
                return (yield)
        except TimedOut:
            problem = f"the fixture {name!r} did not finish its setup in {seconds:.0f} s. {_HINT}"
            self._gateway.shut(problem)
            pytest.fail(problem, pytrace=False)

    def _blame_others(self, error: Exception, *, worked_elsewhere: bool) -> None:
        if self.has_workers and (worked_elsewhere or _CONTENDED.search(str(error))):
            error.add_note(_HINT)
