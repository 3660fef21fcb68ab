"""Decides where each case runs, and has pytest report the cases in their order."""

import itertools
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import pytest

from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.collect import EvalTest
from pytest_llmeval.plugin.isolation import Isolation
from pytest_llmeval.plugin.phases import Phases
from pytest_llmeval.plugin.processes.pool import Pool
from pytest_llmeval.plugin.results import Results
from pytest_llmeval.plugin.threads.overlap import Overlap


class Runner:
    def __init__(
        self,
        session: pytest.Session,
        isolation: Isolation,
        phases: Phases,
        overlap: Overlap,
        pool: Pool,
        results: Results,
        gateway: Gateway,
    ) -> None:
        self._session, self._isolation, self._phases = session, isolation, phases
        self._overlap, self._pool, self._results, self._gateway = overlap, pool, results, gateway
        option = session.config.option
        self._may_stop = bool(option.maxfail or getattr(option, "stepwise", False))
        self.ran: list[pytest.Item] = []
        self.time_alone = self.cpu_alone = 0.0  # of cases that were never asked to overlap
        self._order: list[Attempt | None] = []  # None stands for a test that is no eval
        self._planned: dict[pytest.Item, Attempt] = {}
        self._alike_until = 0  # the place up to which cases run as the current one does

    def expect(self, items: Sequence[pytest.Item]) -> None:
        """The order in which this process will be asked to run its items."""
        self._plan([self._results.attempt(item, 0) for item in items])
        self._planned = {attempt.item: attempt for attempt in self._order if attempt}

    def _plan(self, order: Sequence[Attempt | None]) -> None:
        self._order, self._alike_until = list(order), 0
        for place, attempt in enumerate(order):
            if attempt:
                attempt.place = place
                if workers := self._workers(attempt):
                    self._pool.add(attempt, workers)

    def _workers(self, attempt: Attempt | None) -> int:
        """How many processes its test runs in, or 0 for pytest's own."""
        return self._isolation.workers(attempt.item, attempt.job.test) if attempt else 0

    def run_all(self) -> None:
        """In place of pytest's loop, which would wrap hooks around cases that run elsewhere."""
        session = self._session
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            errors = f"{session.testsfailed} error{'s' * (session.testsfailed != 1)}"
            raise session.Interrupted(f"{errors} during collection")
        order = list(zip(session.items, self._order, strict=True))
        here = (item for item, attempt in order if not self._workers(attempt))
        next(here, None)
        for item, attempt in order:
            if attempt and self._workers(attempt):
                self._await_worker(attempt)
                self._report_from_worker(attempt)
            else:
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=next(here, None))
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, Any]:
        if self._phases.protocol or (attempt := self._first_trial(item)) is None:
            return (yield)
        if self._workers(attempt):  # only xdist's loop sends such a case here
            if nextitem:
                self._first_trial(nextitem)
            self._await_worker(attempt)  # before the wrappers that would time the wait
            self._phases.protocol = partial(self._report_under_xdist, attempt, nextitem)
        else:
            self._phases.protocol = partial(self._run_here, attempt, nextitem)
        try:
            return (yield)
        finally:
            self._phases.protocol = None

    def _first_trial(self, item: pytest.Item) -> Attempt | None:
        if item not in self._planned and (attempt := self._results.attempt(item, 0)):
            test = attempt.job.test
            if self._isolation.width(test) > 1:
                test.info.serial = "only xdist's default --dist lets a worker look ahead"
            self._planned[item], attempt.place = attempt, len(self._order)
            self._order += [attempt, None]  # nothing is known of what follows
            if self._workers(attempt):
                self._pool.add(attempt, 1)
        return self._planned.get(item)

    def run_quietly(self, attempts: list[Attempt]) -> None:
        """Trials after the first, in the order of their numbers."""
        self._plan(attempts)
        self._results.progress.planned += len(attempts)
        here = (attempt for attempt in attempts if not self._workers(attempt))
        next(here, None)
        for attempt in attempts:
            if self._workers(attempt):
                self._await_worker(attempt)
                self._pool.take_reports(attempt)
            else:
                after = next(here, None)  # each trial sets all its fixtures up anew
                nextitem = after.item if after and after.number == attempt.number else None
                self._phases.within_hooks(attempt.item, partial(self._run_here, attempt, nextitem))
            self._results.progress.draw()
            if attempt.result is None:
                self._results.cut_short = True
                break
        self.finish()

    def _await_worker(self, attempt: Attempt) -> None:
        """Later cases start meanwhile, up to a test that runs elsewhere or otherwise."""
        workers = self._workers(attempt)
        if attempt.place >= self._alike_until:
            later = itertools.count(attempt.place + 1)
            ends = (n for n in later if n == len(self._order) or self._differs(n, workers))
            self._alike_until = next(ends)
        window = attempt.place + workers if self._may_stop else self._alike_until
        self._pool.wait(attempt, min(window, self._alike_until))

    def _differs(self, place: int, workers: int) -> bool:
        return self._workers(self._order[place]) != workers

    def _report_from_worker(self, attempt: Attempt) -> None:
        reports = self._pool.take_reports(attempt)
        if not self._was_stopped(attempt):
            reports.replay(attempt.item)
        self._leave(attempt)

    def _report_under_xdist(self, attempt: Attempt, nextitem: pytest.Item | None) -> None:
        self._report_from_worker(attempt)
        # The last plain test kept the fixtures that it shares with this case.
        ended = pytest.CallInfo.from_call(
            partial(_compat.tear_down, self._session, nextitem), "teardown"
        )
        if ended.excinfo:
            report = pytest.TestReport.from_item_and_call(attempt.item, ended)
            attempt.item.ihook.pytest_runtest_logreport(report=report)

    def _run_here(self, attempt: Attempt, nextitem: pytest.Item | None) -> None:
        session, overlap = self._session, self._overlap

        def following() -> pytest.Item | None:
            if last := session.shouldfail or session.shouldstop or nextitem is None:
                overlap.drain()  # shared fixtures are about to go
            return None if last else nextitem

        # pytest's own report of a case comes after its end, so a stop shows no false failure.
        overlap.wait(attempt)
        if overlap.needs_no_phases(attempt, nextitem) and self._phases.report_pass(attempt):
            pass
        elif not self._was_stopped(attempt):
            later = (self._order[place] for place in range(attempt.place, len(self._order)))
            self._phases.run(attempt, following, overlap.stand_in(attempt, later))
        overlap.leave(attempt)
        self._leave(attempt)

    def _was_stopped(self, attempt: Attempt) -> bool:
        return attempt.result is None and bool(self._gateway.stopped)

    def _leave(self, attempt: Attempt) -> None:
        if attempt.number:
            return
        self.ran.append(attempt.item)
        if self._unasked(attempt.job.test):
            self.time_alone += attempt.seconds
            self.cpu_alone += attempt.cpu
        if self._was_stopped(attempt):
            self._results.cut_short = True
            self._session.shouldfail = "llmeval stopped the run"

    def _unasked(self, test: EvalTest) -> bool:
        return self._isolation.concurrency(test) is None

    def finish(self, *, interrupted: bool = False) -> None:
        """Start no more cases, and let those that are running end. Ctrl-C waits for none."""
        self._overlap.drain(wait=not interrupted)
        if interrupted:
            self._pool.interrupt()
        else:
            self._pool.drain()
