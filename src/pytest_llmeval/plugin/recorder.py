"""Holds a run's results, and writes each to the log as it comes."""

import math
import threading
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import excerpt, to_json
from pytest_llmeval.gate.reference import Reference
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.plugin.collect import Job
from pytest_llmeval.plugin.progress import Progress, tally
from pytest_llmeval.plugin.trial import Attempt
from pytest_llmeval.runs.labels import with_labels
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.merge import share
from pytest_llmeval.runs.records import MetricScore, Result, Status, Usage, total
from pytest_llmeval.runs.report import Report, write_report

_NO_TRACE = msgspec.Raw(b"[]")
_UNKNOWN = Usage(unmetered=1, cost=None, spend=None, doubtful=True)


class Recorder:
    def __init__(
        self,
        jobs: dict[pytest.Item, Job],
        log: RunLog,
        gateway: Gateway,
        reference: Reference,
    ) -> None:
        self.jobs, self.log, self.gateway, self._reference = jobs, log, gateway, reference
        self.results: dict[tuple[str, str, int], Result] = {}
        self.progress = Progress()
        self.cut_short = False  # whether a stop kept a case from its result
        self._closed = self._log_failed = False
        self._logged: dict[tuple[str, str, int], tuple[int, int]] = {}
        self._lock = threading.Lock()
        self._labels = reference.own_labels

    def expect(self, report: Report, resumed: list[Result]) -> None:
        cases = {test: set(share(report, test, info)) for test, info in report.tests.items()}
        most = report.trials or math.inf
        kept = [r for r in resumed if r.case in cases.get(r.test, ()) and r.trial < most]
        now = {(job.test.id, job.case.id): job.case for job in self.jobs.values()} if kept else {}
        # A query or an iterable can give other cases though no file has changed.
        kept = [
            r
            for r in kept
            if (case := now.get((r.test, r.case))) is None or case.fingerprint() == r.fingerprint
        ]
        self.results = {result.key: with_labels(result, self._labels) for result in kept}
        self.progress.planned = sum(map(len, cases.values())) - sum(r.trial == 0 for r in kept)
        self.progress.open()

    def read_workers(self) -> None:
        """Take in the whole log, less the resumed trials of a case that has since changed."""
        found = {result.key: result for result in self.log.results()}
        self.results = {
            key: result
            for key, result in found.items()
            if result.fingerprint == found.get((*key[:2], 0), result).fingerprint
        }

    def in_order(self, report: Report) -> list[Result]:
        """By test, place in the dataset and trial, however the run was spread out."""
        places = {
            (test, case): place
            for test, info in report.tests.items()
            for place, case in enumerate(share(report, test, info))
        }
        most = report.trials or math.inf
        kept = [r for r in self.results.values() if (r.test, r.case) in places and r.trial < most]
        return sorted(kept, key=lambda r: (r.test, places[r.test, r.case], r.trial))

    def attempt(self, item: pytest.Item, number: int) -> Attempt | None:
        """It is finished already where a resumed run has its result."""
        if (job := self.jobs.get(item)) is None:
            return None
        return Attempt(
            item, job, number, result=self.results.get((job.test.id, job.case.id, number))
        )

    def add(self, attempt: Attempt, result: Result | None) -> None:
        """From any thread. The first result stands: a case that timed out may yet return."""
        with self._lock:
            if result is None or attempt.result is not None or self._closed:
                return
            self._store(attempt, result)
            self.progress.add(tally(result))
            if trial := attempt.trial:
                attempt.job.test.info.prompts.update(trial.prompts)
                attempt.job.test.info.models.update(trial.models)

    def reconcile(self, attempt: Attempt, reports: list[pytest.TestReport]) -> None:
        """Take in what only pytest knows: a skip mark, an expected failure, a broken fixture."""
        for report in reports:
            status: Status
            if report.skipped and (report.when == "setup" or hasattr(report, "wasxfail")):
                status = "skipped"
            elif report.failed and (report.when != "call" or attempt.result is None):
                status = "error"
            else:
                continue
            if self.gateway.stopped:
                return
            reason = (
                report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            )
            crash = getattr(report.longrepr, "reprcrash", None)
            error = f"in {report.when}: {excerpt(crash.message if crash else reason, 500)}"
            if attempt.result:
                self._amend(attempt, status=status, error=error, scores=[])
            else:
                with self._lock:
                    self._store(attempt, attempt.record(status, error, []))

    def doubt_usage(self, attempts: list[Attempt]) -> None:
        """Calls that no case could be charged for make the cost of all unknown, not lower."""
        for attempt in attempts:
            if result := attempt.result:
                usage = total([result.usage, _UNKNOWN])
                usage.calls = usage.calls or 1
                self._amend(attempt, usage=usage)

    def _amend(self, attempt: Attempt, **changes: Any) -> None:
        with self._lock, self.log.reader() as line_at:
            result = attempt.result
            assert result is not None
            if place := self._logged.get(result.key):  # the trace is only there
                result = msgspec.json.decode(line_at(*place), type=Result)
            self._store(attempt, msgspec.structs.replace(result, **changes))

    def hard_misses(self, result: Result) -> list[MetricScore]:
        return [
            score
            for score in result.scores
            if score.outcome == "miss"
            and (result.must_pass or not self._reference.guards(result.test, score.metric))
        ]

    def write_report(self, report: Report, path: Path) -> None:
        def encode(result: Result) -> bytes:
            place = self._logged.get(result.key)
            return line_at(*place) if place else to_json(result)

        try:
            with self.log.reader() as line_at:
                write_report(report, path, encode)
        except OSError as error:
            raise InputError(
                f"the run's log is gone ({error.strerror}). Run again.", self.log.folder
            ) from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.log.close()

    def _store(self, attempt: Attempt, result: Result) -> None:
        self._logged.pop(result.key, None)
        result, line = self.gateway.masker.record(result)
        # After masking, since a label is keyed on the output as a person saw it.
        if self._labels and (labelled := with_labels(result, self._labels)) is not result:
            result, line = labelled, to_json(labelled)
        try:
            if not self._log_failed:
                # The trace is most of a result, and waits in the log until the report is written.
                self._logged[result.key] = self.log.append(line)
                result.trace = _NO_TRACE
        except InputError as error:
            self.gateway.shut(str(error))
            self.cut_short = self._log_failed = True
        attempt.result = self.results[result.key] = result
