"""Runs the bodies of eval tests: one at a time, or overlapping with those that follow."""

import inspect
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

from pytest_llmeval.errors import TimedOut
from pytest_llmeval.models.llm import LLM
from pytest_llmeval.plugin.capture import Capture
from pytest_llmeval.plugin.collect import EvalTest
from pytest_llmeval.plugin.fixtures import Needs, needs_of
from pytest_llmeval.plugin.overlap import Batch
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.plugin.trial import Attempt, call, score
from pytest_llmeval.plugin.watchdog import Watchdog
from pytest_llmeval.runs import context

_OWN_FIXTURES = {"llm": LLM(), "score": score}


class Bodies:
    def __init__(self, config: pytest.Config, recorder: Recorder, concurrency: int | None) -> None:
        self._option, self._recorder, self._concurrency = config.option, recorder, concurrency
        self._debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
        self._timeout = 1e6 if self._debugging else recorder.gateway.settings.timeout
        self._needs: dict[str, Needs] = {}
        self._strays = 0
        self.capture = Capture(config)
        self.watchdog = Watchdog(config, self._timeout)
        config.add_cleanup(self.watchdog.close)
        self.batch: Batch | None = None
        self.time_alone = self.cpu_alone = 0.0  # of bodies that were never asked to overlap

    def needs(self, attempt: Attempt) -> Needs:
        test = attempt.job.test
        if test.id not in self._needs:
            needs = Needs("a debugger is on") if self._debugging else needs_of(attempt.item)
            if needs.serial and self.width(test) > 1:
                test.info.serial = needs.serial
            self._needs[test.id] = needs
        return self._needs[test.id]

    def width(self, test: EvalTest) -> int:
        return self._option.llmeval_concurrency or test.concurrency or self._concurrency or 1

    def run_alone(self, attempt: Attempt, runtest: Callable[[], None]) -> None:
        __tracebackhide__ = True
        item, function = attempt.item, attempt.item.obj
        # pytest-asyncio and anyio run the tests that they own; a bare coroutine is ours to run.
        owned = type(item) is not pytest.Function or "anyio_backend" in item.funcargs
        if inspect.iscoroutinefunction(function) and not owned:
            item.obj = lambda **arguments: call(function, arguments)
        self.watchdog.start()
        self.watchdog.alone = attempt
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            self._recorder.add(attempt, attempt.run(runtest, self._timeout, threads=False))
        finally:
            item.obj, self.watchdog.alone = function, None
        if attempt.timed_out and type(item).__module__.startswith("pytest_asyncio"):
            import asyncio

            # Closing its loop would wait for a `to_thread` call that hangs.
            with suppress(RuntimeError):
                asyncio.get_event_loop().set_default_executor(ThreadPoolExecutor())
        if self._concurrency is None and attempt.job.test.concurrency is None:
            self.time_alone += time.perf_counter() - wall
            self.cpu_alone += time.process_time() - cpu

    def start_batch(self, first: Attempt, from_first: Iterable[Attempt | None]) -> None:
        """Start `first`, whose fixtures are set up, and all after it that share them."""
        key, width = self.needs(first).key, self.width(first.job.test)

        def fits(attempt: Any) -> bool:
            return attempt and (self.needs(attempt).key, self.width(attempt.job.test)) == (
                key,
                width,
            )

        attempts = list(filter(None, itertools.takewhile(fits, from_first)))
        shared, claim = dict(first.item.funcargs), threading.Lock()
        self.capture.route_streams()
        self.watchdog.start()
        self._strays = context.process.strays
        window = width if self._option.maxfail else None
        self.batch = Batch(attempts, lambda a: self._overlapping(a, shared, claim), width, window)

    def _overlapping(self, attempt: Attempt, fixtures: dict[str, Any], claim: Any) -> None:
        gateway = self._recorder.gateway
        if gateway.stopped:
            return
        item, needs, trial = attempt.item, self._needs[attempt.job.test.id], attempt.begin()
        trial.printed = attempt.printed
        context.overlapping.set(trial)
        values = fixtures | {name: _OWN_FIXTURES[name] for name in needs.ours}
        values |= {name: item.callspec.params[name] for name in needs.direct}
        values["case"] = trial.case
        with claim:  # pytest makes a test class's instance on first use
            function = item.obj
        arguments = {name: values[name] for name in item._fixtureinfo.argnames}
        try:
            result = attempt.run(lambda: call(function, arguments), self._timeout, threads=True)
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            gateway.shut(f"a test raised {error!r}.")
        else:
            self._recorder.add(attempt, result)

    def wait(self, attempt: Attempt) -> None:
        """Return once an attempt of the batch has ended."""
        if batch := self.batch:
            try:
                batch.wait(attempt, self._expire, self._recorder.progress.draw)
            except pytest.fail.Exception as error:  # pytest-timeout's alarm rings in this thread
                batch.give_up(lambda other: other is attempt, partial(self._expire, error=error))
                self.wait(attempt)

    def _expire(self, hung: Attempt, error: BaseException | None = None) -> None:
        (hung.trial or hung.begin()).abandoned = True
        self._recorder.add(hung, hung.failed(error or TimedOut(), self._timeout, []))
        if hung.deadline:
            hung.deadline.miss()

    def drain(self, *, wait: bool = True) -> None:
        """Start no more cases, and let those that are running end. Ctrl-C waits for none."""
        if batch := self.batch:
            batch.cancel()
            for attempt in batch.running() if wait else ():
                self.wait(attempt)
            self.batch = None
            if context.process.strays > self._strays:
                self._recorder.doubt_usage([a for a in batch.attempts if a.deadline])
        self.capture.stop()
