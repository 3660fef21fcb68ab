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


def hooks_are_known(config: pytest.Config) -> bool:
    """Where any other plugin or conftest takes part in the phases, every case goes through them."""
    hooks = (getattr(config.hook, f"pytest_runtest_{phase}") for phase in _PHASES)
    modules = {impl.function.__module__ for hook in hooks for impl in hook.get_hookimpls()}
    shown = config.getoption("setupshow", False)
    return not shown and all(module.partition(".")[0] in _KNOWN for module in modules)


def report_pass(attempt: Attempt) -> None:
    item, result = attempt.item, attempt.result
    assert result is not None
    hook, nodeid, location = item.ihook, item.nodeid, item.location
    keywords: Any = dict.fromkeys(item.keywords, 1)
    sections = [(f"Captured {name} call", "".join(text)) for name, text in attempt.printed.items()]
    now = time.time()
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    when: Any
    for when in ("setup", "call", "teardown"):
        report = pytest.TestReport(
            nodeid, location, keywords, "passed", None, when, start=now, stop=now
        )
        if when != "setup":
            report.sections = sections
        if when == "call":
            report.duration, report.llmeval = attempt.seconds, tally(result)  # type: ignore[attr-defined]
        report.user_properties = item.user_properties
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
