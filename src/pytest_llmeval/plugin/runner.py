"""Takes eval items through pytest's protocol, and shows pytest how each case ended."""

import itertools
from collections.abc import Callable, Generator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import excerpt
from pytest_llmeval.plugin.bodies import Bodies
from pytest_llmeval.plugin.progress import tally
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.shortcut import Shortcut
from pytest_llmeval.plugin.trial import Attempt
from pytest_llmeval.runs.context import process


class Runner:
    def __init__(
        self, session: pytest.Session, recorder: Recorder, concurrency: int | None
    ) -> None:
        self.session, self.config, self.recorder = session, session.config, recorder
        self.bodies = Bodies(self.config, recorder, concurrency)
        self.ran: list[pytest.Item] = []
        self._shortcut = Shortcut(self.config)
        self._order: list[Attempt | None] = []  # None stands for a test that is no eval
        self._places: dict[pytest.Item, int] = {}
        self._current: Attempt | None = None
        self._set_up: Any = None  # the parent whose fixtures pytest has in place

    def expect(self, items: list[pytest.Item]) -> None:
        """The order in which this process will be asked to run its items."""
        self._order = [self.recorder.attempt(item, 0) for item in items]
        self._places = {item: place for place, item in enumerate(items)}

    def run_quietly(self, attempts: list[Attempt]) -> None:
        """Further trials. pytest shows one result per case, so only the gate hears of these."""
        self._order = list(attempts)
        self.recorder.progress.planned += len(attempts)
        for place, (attempt, following) in enumerate(itertools.zip_longest(attempts, attempts[1:])):
            after = following and following.item
            self._run(attempt, place, after.parent if after is attempt.item else after, log=False)
            self.recorder.progress.draw()
            if attempt.result is None:
                self.recorder.cut_short = True
                break
        self.bodies.drain()

    @pytest.hookimpl(tryfirst=True)  # ahead of rerun plugins too: a miss is not to be retried
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        place = self._places.get(item)
        attempt = self.recorder.attempt(item, 0) if place is None else self._order[place]
        if attempt is None:
            self._set_up = None
            self.bodies.watchdog.rest()
            return None
        if place is None and self.bodies.width(attempt.job.test) > 1:
            attempt.job.test.info.serial = "only xdist's default --dist lets a worker look ahead"
        self.ran.append(item)
        self._run(attempt, place, nextitem, log=True)
        if self.recorder.gateway.stopped and attempt.result is None:
            self.recorder.cut_short = True
            self.session.shouldfail = "llmeval stopped the run"
        return True

    def _pass_quickly(self, attempt: Attempt, nextitem: Any, *, log: bool) -> bool:
        """Report a finished case by the shortcut, unless pytest has work to do for it."""
        inside = attempt.item.parent is self._set_up is getattr(nextitem, "parent", None)
        hooked = self.bodies.needs(attempt).hooked or not self._shortcut.allowed
        if not inside or hooked or self._failure(attempt):
            return False
        if log:
            self._shortcut.report_pass(attempt)
            attempt.item._request, attempt.item.funcargs = False, None  # as pytest frees them
        self._leave(attempt)
        return True

    def _run(self, attempt: Attempt, place: int | None, nextitem: Any, *, log: bool) -> None:
        item, needs = attempt.item, self.bodies.needs(attempt)
        alone = (
            self.bodies.width(attempt.job.test) == 1 or place is None or needs.serial is not None
        )
        if self.bodies.batch:
            # pytest's own report of a case comes after its end, so a stop shows no false failure.
            self.bodies.wait(attempt)
            if attempt.result is None:
                return self.bodies.drain()
            if self._pass_quickly(attempt, nextitem, log=log):
                return None
        elif self.recorder.gateway.stopped and attempt.result is None:
            return None
        self._current = attempt
        if alone and attempt.result is None:
            process.trial = attempt.begin()
            item.callspec.params["case"] = process.trial.case
        elif not self.bodies.batch:
            self.bodies.capture.start()
        original = item.runtest
        item.runtest = lambda: self._call(attempt, None if alone else place, original)
        try:
            if log:
                item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            reports = runtestprotocol(item, log=log, nextitem=nextitem)
            if log:
                item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        finally:
            del item.runtest
            self._current = process.trial = None
        self._set_up = item.parent if reports[0].passed else None
        self.recorder.reconcile(attempt, reports)
        return self._leave(attempt)

    def _leave(self, attempt: Attempt) -> None:
        if self.bodies.batch is None or attempt is self.bodies.batch.attempts[-1]:
            self.bodies.drain()
        attempt.trial = attempt.error = None

    def _call(self, attempt: Attempt, place: int | None, original: Callable[[], None]) -> None:
        """The call phase of an eval item."""
        __tracebackhide__ = True
        if place is not None and self.bodies.batch is None:
            self.bodies.start_batch(attempt, itertools.islice(self._order, place, None))
            self.bodies.wait(attempt)
        elif place is None and attempt.result is None:
            self.bodies.run_alone(attempt, original)
        for name, parts in attempt.printed.items():
            attempt.item.add_report_section(
                "call", name, self.recorder.gateway.masker.text("".join(parts))
            )
        if failure := self._failure(attempt):
            raise failure

    def _failure(self, attempt: Attempt) -> BaseException | None:
        """What pytest is to show for this attempt, if not a pass."""
        result, error = attempt.result, attempt.error
        if result is None:
            return pytest.skip.Exception("llmeval stopped the run", _use_item_location=True)
        if result.status == "skipped":
            return error or pytest.skip.Exception(result.error or "", _use_item_location=True)
        if result.status != "ran":
            if error is None or isinstance(error, LlmevalError):
                return pytest.fail.Exception(result.error or "", pytrace=False)
            return error
        if misses := self.recorder.hard_misses(result):
            lines = [
                f"{miss.metric} missed{': ' * bool(miss.reason)}{miss.reason}" for miss in misses
            ]
            lines += [
                f"input: {excerpt(result.input, 300)}",
                f"output: {excerpt(result.output, 300)}",
            ]
            return pytest.fail.Exception("\n".join(lines), pytrace=False)
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        if nextitem is None:  # shared fixtures are about to go
            self.bodies.drain()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        """What a shared fixture does belongs to no one case."""
        trial = process.trial
        process.trial = trial if fixturedef.scope == "function" else None
        try:
            return (yield)
        finally:
            process.trial = trial

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
        report = yield
        attempt, mask = self._current, self.recorder.gateway.masker.text
        if attempt is None or attempt.item is not item:
            return report
        # JUnit XML and pytest-json-report store these.
        report.sections = [(title, mask(text)) for title, text in report.sections]
        if report.failed and (masked := mask(report.longreprtext)) != report.longreprtext:
            report.longrepr = masked
        if attempt.result and call.when == "call":
            report.llmeval, report.duration = tally(attempt.result), attempt.seconds
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_runtest_metadata(self, call: Any) -> dict[str, Any]:
        from pytest_llmeval.plugin.reporting import flat

        result = self._current and call.when == "call" and self._current.result
        return {"llmeval": flat(result)} if result else {}

    def pytest_enter_pdb(self) -> None:
        self.bodies.watchdog.rest(stop_the_clock=True)  # nobody is timed out at a breakpoint

    def pytest_leave_pdb(self) -> None:
        self.bodies.watchdog.start()
