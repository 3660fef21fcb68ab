"""Hands cases to workers as they become free, and replaces the workers that hang or die."""

import selectors
import sys
import time
from bisect import insort
from operator import attrgetter
from typing import Any

import pytest

from pytest_llmeval.plugin.attempt import Attempt, timed_out
from pytest_llmeval.plugin.processes import messages
from pytest_llmeval.plugin.processes.failures import how_it_died, last_reports
from pytest_llmeval.plugin.processes.lanes import Lane, Member
from pytest_llmeval.plugin.processes.launcher import Ended
from pytest_llmeval.plugin.processes.messages import Assignment, Lease, Reports
from pytest_llmeval.plugin.processes.starting import Launcher
from pytest_llmeval.plugin.processes.worker import Workplace
from pytest_llmeval.plugin.results import Results
from pytest_llmeval.plugin.state import worker_input
from pytest_llmeval.runs.report import Report
from pytest_llmeval.runs.sources import hash_files
from pytest_llmeval.runtime.connections import CLOSED
from pytest_llmeval.runtime.deadlines import GRACE
from pytest_llmeval.runtime.exits import kill_descendants

_TICK = 0.05  # seconds between checks of whether to add a worker or to end one


class Pool:
    """It works only while pytest waits for a case, in pytest's own thread."""

    def __init__(
        self, place: Workplace, results: Results, report: Report, notes: list[str]
    ) -> None:
        self._place, self._results, self._report = place, results, report
        self._config = place.session.config
        self._notes = notes
        self._launcher: Launcher | None = None
        self._selector = selectors.DefaultSelector()
        self._lanes: dict[int, Lane] = {}
        self._workers: dict[str, Member] = {}
        self._cases: dict[Attempt, tuple[Lane, Reports]] = {}
        self._horizon = 0  # cases before this place may start
        self._checked = 0.0

    def open(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._selector.register(launcher.listener.socket, selectors.EVENT_READ)
        self._selector.register(launcher.channel, selectors.EVENT_READ)

    @property
    def launcher(self) -> Launcher:
        assert self._launcher is not None
        return self._launcher

    def add(self, attempt: Attempt, width: int) -> None:
        if width not in self._lanes:
            self._lanes[width] = Lane(width, self._notes, self._place.gateway.dispatcher.all_stored)
        lane = self._lanes[width]
        lane.queue.append(attempt)
        lane.unreported += 1
        self._cases[attempt] = lane, Reports()

    def wait(self, attempt: Attempt, horizon: int) -> None:
        """Return once it has ended, or the run has stopped before it began."""
        lane, reports = self._cases[attempt]
        if horizon != self._horizon:
            self._horizon = horizon
            for worker in lane.workers:
                if worker.held and worker.reserved and worker.reserved.place < horizon:
                    self._release(worker, True)
        self._serve(0)
        while not reports.whole:
            if self._place.gateway.stopped:
                return self.drain()
            while lane.wants_another(horizon):
                name = self.launcher.start(self._workers, lane.width)
                self._workers[name] = lane.add_worker(name)
            self._serve(_TICK)
        lane.unreported -= 1
        # What comes next may need the port or the database that these workers hold.
        while lane.workers and not lane.unreported:
            self._serve(_TICK)
        return None

    def take_reports(self, attempt: Attempt) -> Reports:
        attempt.result = self._results.by_key.get(attempt.key)
        return self._cases.pop(attempt)[1]

    def drain(self) -> None:
        """Start no more cases, and wait until every worker has ended."""
        self._horizon = 0
        for lane in self._lanes.values():
            lane.queue.clear()
            lane.unreported = 0
        for worker in self._workers.values():
            if worker.held:
                self._release(worker, False)
        while self._workers:
            self._serve(_TICK)

    def interrupt(self) -> None:
        if self._launcher and self._workers:
            self._hang_up()  # Ctrl-C may have cut a message in two
            try:
                self._launcher.channel.send(None)
                self._launcher.wait()
            except (*CLOSED, KeyboardInterrupt):
                self.close()

    def close(self) -> None:
        self._hang_up()
        self._selector.close()
        if self._launcher:
            self._launcher.close()
            self._launcher = None

    def _hang_up(self) -> None:
        while self._workers:
            if channel := self._workers.popitem()[1].channel:
                channel.close()

    def _serve(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            if key.data:
                self._read(key.data)
            elif key.fileobj is self.launcher.channel:
                self._hear_launcher()
            else:
                self._greet()
        if (now := time.monotonic()) - self._checked > _TICK:
            self._checked = now
            self._results.progress.draw()
            for worker in self._workers.values():
                if (
                    now - worker.heard > GRACE
                    and not worker.killed
                    and self._lease(worker).has_expired()
                ):
                    worker.killed = True
                    self.launcher.channel.send(worker.name)

    def _lease(self, worker: Member) -> Lease:
        return Lease(self.launcher.folder, worker.name)

    def _hear_launcher(self) -> None:
        try:
            ended: Ended = self.launcher.channel.receive()
        except CLOSED:
            self._selector.unregister(self.launcher.channel)
            self._place.gateway.shut("the process that starts the workers was killed.")
            for worker in list(self._workers.values()):
                if worker.pid:
                    kill_descendants(worker.pid, itself=True)
                self._end(worker, -9)
        else:
            self._end(self._workers[ended.name], ended.code)

    def _greet(self) -> None:
        channel = self.launcher.listener.accept()
        try:
            hello = self.launcher.listener.admitted(channel) and channel.receive()
        except CLOSED:
            hello = None
        if not hello or hello.name not in self._workers:
            return channel.close()
        worker = self._workers[hello.name]
        worker.channel, worker.pid = channel, hello.pid
        self._selector.register(channel, selectors.EVENT_READ, worker)
        self._assign(worker)
        return self._advance(worker)

    def _read(self, worker: Member) -> None:
        if channel := worker.channel:
            try:
                message = channel.receive()
            except CLOSED:  # the launcher will say how it ended
                self._disconnect(worker)
            else:
                worker.heard = time.monotonic()
                self._hear(worker, message)

    def _disconnect(self, worker: Member) -> None:
        if channel := worker.channel:
            self._selector.unregister(channel)
            channel.close()
            worker.channel = None

    def _hear(self, worker: Member, message: Any) -> None:
        match message:
            case messages.Added(line, learnt):
                self._results.add(line, learnt)
            case messages.Amended(key, changes):
                self._results.amend(key, changes)
            case messages.SetUp():
                worker.lane.measure(worker, worker_input(self._config).get("workercount", 1))
            case messages.Next(reports, retiring, seconds):
                worker.lane.note_case(worker, seconds)
                self._assign(worker, retiring)
                self._keep_reports(worker, reports)
            case messages.Done():
                self._finish_case(worker, message)
            case messages.Raised("interrupt"):
                raise KeyboardInterrupt
            case messages.Raised("exit", text, code):
                worker.running = None
                pytest.exit(text, code)
            case messages.Raised(_, text):
                worker.running = None
                raise RuntimeError(f"a worker failed:\n{text}")

    def _assign(self, worker: Member, retiring: bool = False) -> None:
        queue, assignment = worker.lane.queue, None
        stopped = retiring or self._place.gateway.stopped
        if queue and not stopped and worker.number in (None, queue[0].number):
            attempt = worker.reserved = queue.popleft()
            worker.number, worker.held = attempt.number, attempt.place >= self._horizon
            given = attempt.item.nodeid, attempt.number, attempt.result, attempt.only
            assignment = Assignment(*given, not worker.held)
        self._tell(worker, assignment)

    def _release(self, worker: Member, start: bool) -> None:
        worker.held, worker.reserved = False, worker.reserved if start else None
        self._tell(worker, start)
        self._advance(worker)

    def _advance(self, worker: Member) -> None:
        if not worker.running and not worker.held:
            worker.running, worker.reserved = worker.reserved, None

    def _tell(self, worker: Member, message: object) -> None:
        try:
            if worker.channel:
                worker.channel.send(message)
        except CLOSED:
            pass  # the launcher will say how it ended

    def _keep_reports(self, worker: Member, serialized: list[dict[str, Any]]) -> Reports:
        assert worker.running is not None
        reports, config = self._cases[worker.running][1], self._config
        for data in serialized:
            report = config.hook.pytest_report_from_serializable(config=config, data=data)
            # pytest keeps every report to the end, so those of a case share what is equal.
            first = reports.phases[0] if reports.phases else worker.running.item
            if report.location == first.location:
                report.location = first.location
            if reports.phases and report.keywords == first.keywords:
                report.keywords = first.keywords
            else:
                report.keywords = {sys.intern(key): on for key, on in report.keywords.items()}
            reports.phases.append(report)
        return reports

    def _finish_case(self, worker: Member, done: messages.Done) -> None:
        attempt, session, gateway = worker.running, self._place.session, self._place.gateway
        assert attempt is not None
        reports = self._keep_reports(worker, done.reports)
        reports.warnings, reports.whole = done.warnings, True
        attempt.seconds, attempt.cpu = done.seconds, done.cpu
        worker.running = None
        self._advance(worker)
        if done.modules:
            self._report.sources |= hash_files(done.modules, gateway.root, self._report.sources)
        if done.stopped:
            gateway.shut(done.stopped)
        session.shouldfail = session.shouldfail or done.should[0]
        session.shouldstop = session.shouldstop or done.should[1]

    def _end(self, worker: Member, code: int) -> None:
        while worker.channel and worker.channel.connection.poll():
            self._read(worker)
        self._disconnect(worker)
        self._lease(worker).end()
        del self._workers[worker.name]
        worker.lane.workers.remove(worker)
        if worker.reserved and self._horizon:
            insort(worker.lane.queue, worker.reserved, key=attrgetter("place"))
        timeout = self._place.phases.timeout
        if attempt := worker.running:
            self._fail(attempt, timed_out(timeout) if worker.killed else how_it_died(code))
        elif not worker.pid:
            problem = f"a worker ended with exit code {code} before its first case"
            self._place.gateway.shut(f"{problem}. Run with `isolation: thread` to see why.")
        elif worker.killed:
            self._notes.append(
                f"A worker was ended {timeout:g} s after its last case: a thread of the "
                "application's was still running."
            )

    def _fail(self, attempt: Attempt, why: str) -> None:
        reports = self._cases[attempt][1]
        attempt.result = self._results.by_key.get(attempt.key)
        if not (attempt.result and attempt.result.status == "error"):  # which says more
            self._place.recorder.fail(attempt, "error", why)
        reports.phases += last_reports(attempt.item, reports.phases, why)
        reports.whole = True
