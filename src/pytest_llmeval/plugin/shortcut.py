"""Reports a finished case without pytest's three phases, which cost more than most evals do."""

import time
from typing import Any

import pytest

from pytest_llmeval.plugin.progress import tally
from pytest_llmeval.plugin.trial import Attempt

_PHASES = ("setup", "call", "teardown", "makereport")
# Plugins whose hooks in those phases do nothing for a case that has already passed.
_KNOWN = {
    "_pytest",
    "pytest_llmeval",
    "xdist",
    "anyio",
    "pytest_asyncio",
    "_hypothesis_pytestplugin",
}
# Listeners that ignore the reports of a setup or teardown that passed.
_ONLY_CALLS = {"_pytest.terminal", "_pytest.main", "_pytest.cacheprovider", "_pytest.logging"}


def _plugins_in(hook: Any) -> set[str]:
    return {impl.function.__module__ for impl in hook.get_hookimpls()}


class Shortcut:
    def __init__(self, config: pytest.Config) -> None:
        hooks = (getattr(config.hook, f"pytest_runtest_{phase}") for phase in _PHASES)
        packages = {module.partition(".")[0] for hook in hooks for module in _plugins_in(hook)}
        # Where any other plugin or conftest takes part in the phases, every case goes through them.
        self.allowed = packages <= _KNOWN and not config.getoption("setupshow", False)
        listeners = _plugins_in(config.hook.pytest_runtest_logreport)
        quiet = all(name in _ONLY_CALLS or name.startswith("pytest_llmeval.") for name in listeners)
        self.phases = ("call",) if quiet else ("setup", "call", "teardown")
        self._places: dict[str, tuple[Any, str, int | None, str]] = {}

    def report_pass(self, attempt: Attempt) -> None:
        item, result = attempt.item, attempt.result
        assert result is not None
        if result.test not in self._places:  # finding these is slow, and a test's cases share them
            path, line, name = item.location
            self._places[result.test] = item.ihook, path, line, name.removesuffix(item.name)
        hook, path, line, scope = self._places[result.test]
        nodeid, location = item.nodeid, (path, line, scope + item.name)
        sections = [
            (f"Captured {name} call", "".join(text)) for name, text in attempt.printed.items()
        ]
        keywords: Any = dict.fromkeys(item.keywords, 1)
        now = time.time()
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        when: Any
        for when in self.phases:
            report = pytest.TestReport(
                nodeid, location, keywords, "passed", None, when, sections, start=now, stop=now
            )
            report.user_properties = item.user_properties
            if when == "call":
                report.duration, report.llmeval = attempt.seconds, tally(result)  # type: ignore[attr-defined]
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
