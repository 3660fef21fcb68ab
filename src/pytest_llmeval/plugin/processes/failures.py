"""What pytest is told when a worker dies."""

import signal
from typing import Any, cast

import pytest

from pytest_llmeval.plugin.progress import Tally


def how_it_died(code: int) -> str:
    names = {-number: name for name, number in signal.Signals.__members__.items()}
    how = f"was ended by {names[code]}" if code in names else f"exited with code {code}"
    memory = " It may have run out of memory: lower `concurrency`." * (names.get(code) == "SIGKILL")
    return f"its worker process {how}.{memory}"


def last_reports(
    item: pytest.Item, received: list[pytest.TestReport], why: str
) -> list[pytest.TestReport]:
    """For the phases that a worker did not live to report."""
    keywords: Any = dict.fromkeys(item.keywords, 1)

    def report(when: Any, failure: str | None) -> pytest.TestReport:
        outcome: Any = "failed" if failure else "passed"
        made: Any = pytest.TestReport(item.nodeid, item.location, keywords, outcome, failure, when)
        if when == "call":
            made.llmeval = Tally(missed=False, errors=True, spend=None)
        return cast(pytest.TestReport, made)

    if not received:
        return [report("setup", None), report("call", why), report("teardown", None)]
    return [report("teardown", None if any(phase.failed for phase in received) else why)]
