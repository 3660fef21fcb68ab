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
_LISTENERS = ("protocol", "logstart", "logreport", "logfinish")
_OWN = ["assertion", "cacheprovider", "faulthandler", "logging", "main", "runner", "terminal"]
_ONLY_CALLS = {f"_pytest.{name}" for name in (*_OWN, "unittest", "warnings")}


def _needs_more(config: pytest.Config) -> bool:
    loaded = config.pluginmanager.has_plugin
    timed = loaded("faulthandler") and float(config.getini("faulthandler_timeout") or 0)
    live_logs = loaded("logging") and (config.getini("log_cli") or config.option.log_cli_level)
    return bool(timed or live_logs or config.get_verbosity("test_cases") > 0)


def _plugins_in(hook: Any) -> set[str]:
    return {impl.function.__module__ for impl in hook.get_hookimpls()}


class Shortcut:
    def __init__(self, config: pytest.Config) -> None:
        hooks = (getattr(config.hook, f"pytest_runtest_{phase}") for phase in _PHASES)
        packages = {module.partition(".")[0] for hook in hooks for module in _plugins_in(hook)}
        # Where any other plugin or conftest takes part in the phases, every case goes through them.
        self.allowed = packages <= _KNOWN and not config.getoption("setupshow", False)
        listeners = (getattr(config.hook, f"pytest_runtest_{name}") for name in _LISTENERS)
        modules = {module for hook in listeners for module in _plugins_in(hook)}
        others = {module for module in modules if not module.startswith("pytest_llmeval.")}
        # With only pytest's dots listening, a case needs no more than the report of its call.
        self.bare = self.allowed and others <= _ONLY_CALLS and not _needs_more(config)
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
        if not self.bare:
            hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        when: Any
        for when in ("call",) if self.bare else ("setup", "call", "teardown"):
            report = pytest.TestReport(
                nodeid, location, keywords, "passed", None, when, sections, start=now, stop=now
            )
            report.user_properties = item.user_properties
            if when == "call":
                report.duration, report.llmeval = attempt.seconds, tally(result)  # type: ignore[attr-defined]
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
