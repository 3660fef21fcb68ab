"""Holds a run's results, and writes each to the log as it comes."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import to_json
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.collect import Job
from pytest_llmeval.plugin.progress import Progress, tally
from pytest_llmeval.runs.labels import Labels, with_labels
from pytest_llmeval.runs.log import RunLog
from pytest_llmeval.runs.merge import share
from pytest_llmeval.runs.records import Result, Span
from pytest_llmeval.runs.report import Eval, Report, format_for, write_report

Key = tuple[str, str, int]
_decode = msgspec.json.Decoder(Result).decode


class Results:
    def __init__(
        self, report: Report, jobs: dict[pytest.Item, Job], log: RunLog, gateway: Gateway
    ) -> None:
        self._report, self._jobs, self._log, self._gateway = report, jobs, log, gateway
        self.by_key: dict[Key, Result] = {}
        self.progress = Progress()
        self.cut_short = False  # whether a stop kept a case from its result
        self._closed = self._log_failed = False
        self._logged: dict[Key, tuple[int, int]] = {}
        self._format = 1  # of the results whose traces are only in the log
        self._lock = threading.Lock()

    def expect(self, resumed: list[Result], labels: Labels) -> None:
        report = self._report
        cases = {test: set(share(report, test, info)) for test, info in report.tests.items()}
        most = report.trials or math.inf
        kept = [r for r in resumed if r.case in cases.get(r.test, ()) and r.trial < most]
        now = {(job.test.id, job.case.id): job.case for job in self._jobs.values()} if kept else {}
        # A query or an iterable can give other cases though no file has changed.
        kept = [
            r
            for r in kept
            if (case := now.get((r.test, r.case))) is None or case.fingerprint() == r.fingerprint
        ]
        self.by_key = {result.key: with_labels(result, labels) for result in kept}
        self.progress.planned = sum(map(len, cases.values())) - sum(r.trial == 0 for r in kept)
        self.progress.open()

    def read_workers(self) -> None:
        """Take in the whole log, less the resumed trials of a case that has since changed."""
        found = {result.key: result for result in self._log.results()}
        self.by_key = {
            key: result
            for key, result in found.items()
            if result.fingerprint == found.get((*key[:2], 0), result).fingerprint
        }

    def in_order(self) -> list[Result]:
        """By test, place in the dataset and trial, however the run was spread out."""
        report = self._report
        places = {
            (test, case): place
            for test, info in report.tests.items()
            for place, case in enumerate(share(report, test, info))
        }
        most = report.trials or math.inf
        kept = [r for r in self.by_key.values() if (r.test, r.case) in places and r.trial < most]
        return sorted(kept, key=lambda r: (r.test, places[r.test, r.case], r.trial))

    def attempt(self, item: pytest.Item, number: int) -> Attempt | None:
        """It is finished already where a resumed run has its result."""
        if (job := self._jobs.get(item)) is None:
            return None
        return Attempt(
            item, job, number, result=self.by_key.get((job.test.id, job.case.id, number))
        )

    def add(self, line: bytes, learnt: Eval) -> None:
        result = _decode(line)
        with self._lock:
            if self._closed:  # a case that was left hanging has returned
                return
            self._learn(self._report.tests.setdefault(result.test, learnt), learnt)
            self._store(result, line)
            self.progress.add(tally(result))

    def _learn(self, info: Eval, learnt: Eval) -> None:
        info.reader = info.reader or learnt.reader
        info.cases += [case for case in learnt.cases if case not in info.cases]
        merged = (
            info.prompts | learnt.prompts,
            info.models | learnt.models,
            info.needs | learnt.needs,
        )
        if merged != (info.prompts, info.models, info.needs):
            info.prompts, info.models, info.needs = merged
            # A resumed run may have no case left to show it again. The log reports a full disk.
            with suppress(InputError):
                self._log.write_header(self._report)

    def amend(self, key: Key, changes: dict[str, Any]) -> None:
        with self._lock, self._log.reader() as line_at:
            place = self._logged.get(key)  # the trace is only there
            result = _decode(line_at(*place)) if place else self.by_key[key]
            result = msgspec.structs.replace(result, **changes)
            self._store(result, to_json(result))

    def write_report(self, path: Path) -> None:
        def encode(result: Result) -> bytes:
            place = self._logged.get(result.key)
            return line_at(*place) if place else to_json(result)

        self._report.format = max(self._format, format_for(self._report.results))
        with self._reader() as line_at:
            write_report(self._report, path, encode)

    def spans(self, result: Result) -> list[Span]:
        if place := self._logged.get(result.key):
            with self._reader() as line_at:
                result = _decode(line_at(*place))
        return result.spans()

    @contextmanager
    def _reader(self) -> Iterator[Callable[[int, int], bytes]]:
        try:
            with self._log.reader() as line_at:
                yield line_at
        except OSError as error:
            raise InputError(
                f"the run's log is gone ({error.strerror}). Run again.", self._log.folder
            ) from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._log.close()

    def _store(self, result: Result, line: bytes) -> None:
        self._logged.pop(result.key, None)
        try:
            if not self._log_failed:
                # The trace is most of a result, and waits in the log until the report is written.
                self._logged[result.key] = self._log.append(line)
                self._format = max(self._format, format_for([result]))
                result = result.without_trace()
        except InputError as error:
            self._gateway.shut(str(error))
            self.cut_short = self._log_failed = True
        self.by_key[result.key] = result
