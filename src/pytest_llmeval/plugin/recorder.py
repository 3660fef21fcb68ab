"""The one way by which a case's result leaves the process that ran it: masked, and only once."""

import threading
from typing import Any, Protocol

import msgspec
import pytest

from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.runs.labels import with_labels
from pytest_llmeval.runs.records import MetricScore, Result, Status
from pytest_llmeval.runs.report import Eval


class Sink(Protocol):
    """The run's results or, in a worker, the way to them."""

    def add(self, line: bytes, learnt: Eval) -> None:
        """`line` is a result's JSON, and `learnt` what running it has shown about its test."""

    def amend(self, key: tuple[str, str, int], changes: dict[str, Any]) -> None: ...


class Recorder:
    def __init__(self, sink: Sink | None, gateway: Gateway, reference: Reference) -> None:
        self._gateway, self._reference = gateway, reference
        if sink:  # a worker puts itself here
            self.sink = sink
        self._lock = threading.Lock()

    def add(self, attempt: Attempt, result: Result | None) -> None:
        """From any thread. The first result stands: a case that timed out may yet return."""
        with self._lock:
            if result is None or attempt.result is not None:
                return
            result, line = self._gateway.masker.record(result)
            # After masking, since a label is keyed on the output as a person saw it.
            labels = self._reference.own_labels
            if labels and (labelled := with_labels(result, labels)) is not result:
                result, line = labelled, to_json(labelled)
            self.sink.add(line, _learnt(attempt))
            attempt.result = result.without_trace()

    def amend(self, attempt: Attempt, **changes: Any) -> None:
        assert attempt.result is not None
        self.sink.amend(attempt.key, changes)
        attempt.result = msgspec.structs.replace(attempt.result, **changes)

    def reconcile(self, attempt: Attempt, report: pytest.TestReport) -> None:
        """Take in what only pytest knows: a skip mark, an expected failure, a broken fixture."""
        status: Status
        if report.skipped and (report.when == "setup" or hasattr(report, "wasxfail")):
            status = "skipped"
        elif report.failed and (report.when != "call" or attempt.result is None):
            status = "error"
        else:
            return
        if not self._gateway.stopped:
            self.fail(attempt, status, f"in {report.when}: {excerpt(reason_of(report), 500)}")

    def fail(self, attempt: Attempt, status: Status, error: str) -> None:
        if attempt.result:
            self.amend(attempt, status=status, error=self._gateway.masker.text(error), scores=[])
        else:
            self.add(attempt, attempt.record(status, error, []))

    def hard_misses(self, result: Result) -> list[MetricScore]:
        return [
            score
            for score in result.scores
            if score.outcome == "miss"
            and (result.must_pass or not self._reference.guards(result.test, score.metric))
        ]


def reason_of(report: pytest.TestReport) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    return report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext


def _learnt(attempt: Attempt) -> Eval:
    info, trial = attempt.job.test.info, attempt.trial
    learnt = info if info.shared else Eval("", [], needs=info.needs)
    if trial:
        learnt.prompts, learnt.models = trial.prompts, trial.models
    return learnt
