"""Takes one case through pytest's setup, call and teardown, in whichever process runs it."""

import inspect
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import excerpt
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.outputs.reading import answer_of
from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.isolation import Isolation
from pytest_llmeval.plugin.masked_reports import mask_report
from pytest_llmeval.plugin.progress import tally
from pytest_llmeval.plugin.pytest_outputs import flat
from pytest_llmeval.plugin.recorder import Recorder, reason_of
from pytest_llmeval.plugin.shared_fixtures import SharedFixtures
from pytest_llmeval.runtime.alarms import alarm
from pytest_llmeval.runtime.context import Trial, alone, current_deadline
from pytest_llmeval.runtime.deadlines import watchdog
from pytest_llmeval.runtime.loops import user_loop


class Phases:
    def __init__(
        self, config: pytest.Config, isolation: Isolation, recorder: Recorder, gateway: Gateway
    ) -> None:
        self._config, self._recorder, self._gateway = config, recorder, gateway
        self._isolation = isolation
        self.timeout = 1e6 if isolation.debugging else gateway.settings.timeout
        self.fixtures = SharedFixtures(gateway, self.timeout)
        config.pluginmanager.register(self.fixtures, "llmeval-fixtures")
        self._failed_subtest: str | None = None
        self.protocol: Callable[[], None] | None = None  # what the hook of that name is to do
        self._attempt: Attempt | None = None
        self._at_breakpoint = ExitStack()

    @pytest.hookimpl(tryfirst=True)  # ahead of rerun plugins too: a miss is not to be retried
    def pytest_runtest_protocol(self) -> bool | None:
        if self.protocol is None:
            return None
        self.protocol()
        return True

    def within_hooks(self, item: pytest.Item, protocol: Callable[[], None]) -> None:
        """Other plugins wrap an item's protocol, to catch its warnings or to time it."""
        self.protocol = protocol
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            self.protocol = None

    def run(
        self,
        attempt: Attempt,
        nextitem: Callable[[], pytest.Item | None],
        overlapped: Callable[[], None] | None = None,
    ) -> None:
        """`nextitem` is asked just before teardown. `overlapped` stands in for running the body.

        pytest shows one result per case, so only the gate hears of trials after the first.
        """
        item, log = attempt.item, attempt.number == 0
        self.fixtures.trial = attempt.number
        trial = None if overlapped or attempt.result else attempt.begin()
        if trial:
            item.callspec.params["case"] = trial.case
        self._attempt, runtest = attempt, item.runtest
        item.runtest = partial(self._call, attempt, overlapped, runtest)

        def phase(when: Any, **more: Any) -> bool:
            report = _compat.call_and_report(item, when, log, **more)
            self._recorder.reconcile(attempt, report)
            return report.passed

        try:
            if log:
                item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            with _compat.fixture_request(item), alone(trial):
                if phase("setup"):
                    phase("call")
                phase("teardown", nextitem=nextitem())
            if log:
                item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        finally:
            del item.runtest
            self._attempt = attempt.trial = attempt.error = None

    def report_pass(self, attempt: Attempt) -> bool:
        """Report a case that has passed in a thread, with none of its phases left to run.

        Returns whether it has passed.
        """
        if self._failure(attempt):
            return False
        item, hook, self._attempt = attempt.item, attempt.item.ihook, attempt
        try:
            if attempt.number == 0:
                self._add_printed(attempt)
                hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
                for when in ("setup", "call", "teardown"):
                    call = pytest.CallInfo.from_call(lambda: None, when)
                    report = hook.pytest_runtest_makereport(item=item, call=call)
                    hook.pytest_runtest_logreport(report=report)
                hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        finally:
            self._attempt = attempt.trial = None
            _compat.release(item)
        return True

    def _add_printed(self, attempt: Attempt) -> None:
        for name, parts in attempt.printed.items():
            attempt.item.add_report_section("call", name, "".join(parts))

    def _call(
        self, attempt: Attempt, overlapped: Callable[[], None] | None, runtest: Callable[[], None]
    ) -> None:
        __tracebackhide__ = True
        if overlapped:
            overlapped()
        elif attempt.trial:
            self._run_alone(attempt, attempt.trial, runtest)
        self._add_printed(attempt)
        if failure := self._failure(attempt):
            # With every frame hidden, pytest would add a line on --full-trace to a plain message.
            __tracebackhide__ = getattr(failure, "pytrace", True)
            raise failure

    def _run_alone(self, attempt: Attempt, trial: Trial, runtest: Callable[[], None]) -> None:
        __tracebackhide__ = True
        item, function = attempt.item, attempt.item.obj
        trial.repeats_draw |= self.fixtures.repeat_a_draw(item)
        # pytest-asyncio and anyio run the tests that they own; a bare coroutine is ours to run.
        owned = type(item) is not pytest.Function or "anyio_backend" in item.funcargs
        if inspect.iscoroutinefunction(function) and not owned:
            item.obj = lambda **arguments: user_loop.call(partial(function, **arguments))

        def body() -> None:
            __tracebackhide__ = True
            try:
                self._failed_subtest = None
                runtest()
                if self._failed_subtest:
                    pytest.fail(f"a subtest failed: {self._failed_subtest}", pytrace=False)
            finally:
                for usage, judged in self._gateway.usage_of_children():
                    (trial.judge_usage if judged else trial.usage).append(usage)

        # Only a hint needs it, and reading it makes the kernel switch to another worker.
        cpu_time = float if self._isolation.concurrency(attempt.job.test) else time.process_time
        cpu = cpu_time()
        watchdog.expect(self.timeout)
        try:
            with alarm(self.timeout):
                result = attempt.run(body, self.timeout, threads=False)
        finally:
            watchdog.rest()
            item.obj, attempt.cpu = function, cpu_time() - cpu
        self._recorder.add(attempt, result)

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
        if misses := self._recorder.hard_misses(result):
            lines = [
                f"{miss.metric} missed{': ' * bool(miss.reason)}{miss.reason}" for miss in misses
            ]
            lines += [
                f"input: {excerpt(result.input, 300)}",
                f"output: {excerpt(answer_of(result.output), 300)}",
            ]
            return pytest.fail.Exception("\n".join(lines), pytrace=False)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        report = yield
        if (attempt := self._attempt) and attempt.result and call.when == "call":
            report.llmeval, report.duration = tally(attempt.result), attempt.seconds
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._attempt:
            mask_report(report, self._config, self._gateway.masker)
            if report.failed:  # while a body runs, only its subtests report
                self._failed_subtest = reason_of(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_runtest_metadata(self, call: Any) -> dict[str, Any]:
        result = self._attempt and call.when == "call" and self._attempt.result
        return {"llmeval": flat(result)} if result else {}

    def pytest_enter_pdb(self) -> None:
        """Nobody is timed out at a breakpoint."""
        watchdog.rest()
        if deadline := current_deadline():
            self._at_breakpoint.enter_context(deadline)

    def pytest_leave_pdb(self) -> None:
        self._at_breakpoint.close()
