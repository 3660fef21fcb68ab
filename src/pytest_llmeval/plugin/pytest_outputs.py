"""Carries the verdict into pytest's other outputs: JUnit XML, pytest-json-report and --lf."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_llmeval.errors import InputError
from pytest_llmeval.plugin import _compat
from pytest_llmeval.project import POLICY
from pytest_llmeval.runs.records import Result
from pytest_llmeval.runs.report import Report, read_report, write_report
from pytest_llmeval.runs.verdict import Verdict
from pytest_llmeval.views.terminal import inert, verdict_lines
from pytest_llmeval.views.verdict_rows import HEADLINES


def retire(path: Path, root: Path, failed: list[Path]) -> None:
    """Void the report at `path` if its evals are under those that this run could not collect.

    Its run's log still has the results, for --llmeval-resume.
    """
    with contextlib.suppress(InputError):
        report = read_report(path)
        files = [root / test.partition("::")[0] for test in report.tests]
        if report.complete and any(file.is_relative_to(top) for file in files for top in failed):
            report.stopped = "a later run of pytest could not collect the evals, or ran no test."
            report.complete, report.results = False, []
            report.gate = Verdict("unjudged", [f"The run stopped: {report.stopped}"])
            write_report(report, path)


def flat(result: Result) -> dict[str, Any]:
    row = msgspec.to_builtins(msgspec.structs.replace(result, trace=[]))
    return {key: value for key, value in row.items() if key != "trace"}


def add_to_json_report(json_report: dict[str, Any], report: Report) -> None:
    json_report["llmeval"] = {
        "format": report.format,
        "complete": report.complete,
        "gate": msgspec.to_builtins(report.gate),
        "results": [flat(result) for result in report.results],
    }


def _gate_report(when: Any, failure: str | None) -> pytest.TestReport:
    outcome: Any = "failed" if failure else "passed"
    place = (POLICY, None, "quality gate")
    return pytest.TestReport("llmeval::quality_gate", place, {}, outcome, failure, when)


def fail_in_junit(config: pytest.Config, report: Report) -> None:
    """Show a red gate as one failed test."""
    junit: Any
    for junit in config.pluginmanager.get_plugins():
        if type(junit).__name__ == "LogXML":
            verdict = report.gate
            lines = [
                f"Quality gate {HEADLINES[verdict.verdict]}: {inert(' '.join(verdict.reasons))}"
            ]
            lines += ["", *(text for text, _ in verdict_lines(report))]
            junit.pytest_runtest_logreport(_gate_report("call", "\n".join(lines)))
            junit.pytest_runtest_logreport(_gate_report("teardown", None))


def count_as_failed(terminal: Any, report: Report) -> None:
    """So that pytest's closing line is red, and does not say only "passed"."""
    verdict = report.gate.verdict
    why = "no baseline was written" if verdict == "pass" else HEADLINES[verdict]
    _compat.count_failure(terminal, _gate_report("call", why))


@contextlib.contextmanager
def quiet_collection(config: pytest.Config) -> Iterator[None]:
    """A second collection must not be announced or counted again."""
    manager = config.pluginmanager
    terminal = manager.unregister(name="terminalreporter")
    try:
        yield
    finally:
        if terminal:
            manager.register(terminal, "terminalreporter")


def remember_broken(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Let --lf rerun the cases that blocked the gate, though pytest counted them as misses."""
    if last_failed := config.pluginmanager.get_plugin("lfplugin"):
        for item in items:
            failure = pytest.TestReport(item.nodeid, item.location, {}, "failed", None, "call")
            last_failed.pytest_runtest_logreport(failure)
