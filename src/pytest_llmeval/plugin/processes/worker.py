"""A worker: it runs the cases that it is sent, one at a time, through pytest's own protocol."""

import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_llmeval.files import plain
from pytest_llmeval.models.gateway import Gateway
from pytest_llmeval.plugin import _compat
from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.collect import Job
from pytest_llmeval.plugin.fixtures import is_installed
from pytest_llmeval.plugin.masked_reports import FIXED_FIELDS
from pytest_llmeval.plugin.phases import Phases
from pytest_llmeval.plugin.processes import messages
from pytest_llmeval.plugin.processes.launcher import Start
from pytest_llmeval.plugin.processes.messages import Assignment, CaughtWarning
from pytest_llmeval.plugin.recorder import Recorder
from pytest_llmeval.runs.report import Eval
from pytest_llmeval.runs.sources import project_modules
from pytest_llmeval.runtime.connections import CLOSED, connect
from pytest_llmeval.runtime.deadlines import Deadline, now, watchdog
from pytest_llmeval.runtime.threads import after_fork


class Workplace(NamedTuple):
    """What a worker inherits or, started afresh, builds by collecting."""

    session: pytest.Session
    jobs: dict[pytest.Item, Job]
    phases: Phases
    recorder: Recorder
    gateway: Gateway


class Worker:
    """The launcher makes one, and each of its forks serves as that."""

    def __init__(self, place: Workplace) -> None:
        self._session, self._jobs, self._phases, recorder, self._gateway = place
        self._config = place.session.config
        self._items = {item.nodeid: item for item in place.jobs}
        self._sending = threading.Lock()
        self._next: Assignment | None = None
        self._reports: list[dict[str, Any]] = []
        self._warnings: list[CaughtWarning] = []
        self._modules, self._set_up = set(sys.modules), False
        self._began = 0.0
        self._at_breakpoint = ExitStack()
        self.number = 0  # of the trial that all its cases belong to
        self.abandons = False  # whether what still runs in it is not to be waited for
        recorder.sink, self._phases.fixtures.has_workers = self, True
        self._listen_alone()

    def _listen_alone(self) -> None:
        """pytest's own process tells the plugins of each case, as xdist's controller does."""
        manager, hook = self._config.pluginmanager, self._config.hook
        manager.register(self, "llmeval-worker")
        self._warnings.clear()  # those of the collection, which registering repeats
        ours = (self, self._phases, manager.get_plugin("llmeval-masking"))
        for caller in (hook.pytest_runtest_logreport, hook.pytest_warning_recorded):
            _compat.keep_listeners(caller, lambda impl: any(impl.plugin is own for own in ours))
        # A plugin may need these two to open and close what it keeps about a test.
        shown = (manager.get_plugin("terminalreporter"), manager.get_plugin("llmeval-finish"))
        for caller in (hook.pytest_runtest_logstart, hook.pytest_runtest_logfinish):
            _compat.keep_listeners(
                caller,
                lambda impl: (
                    is_installed(impl.function)
                    and impl.plugin not in shown
                    and type(impl.plugin).__name__ != "WorkerInteractor"
                ),
            )

    def serve(self, start: Start) -> None:
        self._start, self._channel = start, connect(start.address)
        self._gateway.owner = os.getpid()
        watchdog.arm = messages.Lease(start.folder, start.name).renew
        after_fork(self._channel.close)
        try:
            self._run_assigned()
        except BaseException as error:
            self.abandons = True
            with suppress(*CLOSED):
                raised = _raised(error)
                self._send(raised._replace(text=self._gateway.masker.text(raised.text)))
        self.abandons |= Deadline.any_missed
        try:
            _compat.tear_down(self._session, None)  # what it kept for a case that never came
        except BaseException:
            print(self._gateway.masker.text(traceback.format_exc()), file=sys.stderr)
        watchdog.expect(self._phases.timeout)  # for the threads that it has to wait for

    def _run_assigned(self) -> None:
        """Ctrl-C can end only this, and never the report of an error or the teardown after it."""
        try:
            signal.signal(signal.SIGINT, _interrupt_once)
            self._next = self._ask(messages.Hello(self._start.name, os.getpid()))
            while (assignment := self._next) and (assignment.may_start or self._channel.receive()):
                self._run(assignment)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _run(self, assignment: Assignment) -> None:
        if (item := self._items.get(assignment.nodeid)) is None:
            pytest.exit(
                f"a worker that started afresh did not collect {assignment.nodeid}. Give the cases "
                "the same ids in every process, or set `isolation: thread`.",
                pytest.ExitCode.USAGE_ERROR,
            )
        self.number, self._began = assignment.number, now()
        attempt = Attempt(
            item,
            self._jobs[item],
            assignment.number,
            result=assignment.result,
            only=assignment.only,
        )
        self._phases.within_hooks(item, partial(self._phases.run, attempt, self._nextitem))
        done = messages.Done(
            self._take(self._reports),
            self._take(self._warnings),
            attempt.seconds,
            attempt.cpu,
            self._new_modules(),
            self._gateway.stopped,
            (self._session.shouldfail, self._session.shouldstop),
        )
        self._send(done)

    def _new_modules(self) -> list[Path]:
        if len(sys.modules) == len(known := self._modules):
            return []
        self._modules = set(sys.modules)
        return project_modules(self._gateway.root, known)

    def _nextitem(self) -> pytest.Item | None:
        retiring = Deadline.any_missed or bool(self._gateway.stopped)
        self._next = self._ask(
            messages.Next(self._take(self._reports), retiring, now() - self._began)
        )
        if Deadline.any_missed:
            watchdog.expect(self._phases.timeout)  # teardown may wait for what hangs
        return self._items.get(self._next.nodeid) if self._next else None

    @staticmethod
    def _take(held: list[Any]) -> list[Any]:
        taken, held[:] = list(held), []
        return taken

    def _send(self, message: object) -> None:
        with self._sending:
            self._channel.send(message)

    def _ask(self, message: object) -> Assignment | None:
        self._send(message)
        return self._channel.receive()  # type: ignore[no-any-return]

    def add(self, line: bytes, learnt: Eval) -> None:
        self._send(messages.Added(line, learnt))

    def amend(self, key: tuple[str, str, int], changes: dict[str, Any]) -> None:
        self._send(messages.Amended(key, changes))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._reports.append({k: v if k in FIXED_FIELDS else _portable(v) for k, v in data.items()})

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Any:
        report = yield
        if not self._set_up:
            self._set_up = True
            self._send(messages.SetUp())
        return report

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        found = warning_message
        place = found.filename, found.lineno
        self._warnings.append(CaughtWarning(str(found.message), found.category.__name__, *place))

    def pytest_enter_pdb(self) -> None:
        """There is one keyboard for all workers."""
        from filelock import FileLock

        watchdog.rest()
        self._at_breakpoint.enter_context(FileLock(Path(self._start.folder, "pdb.lock")))

    def pytest_leave_pdb(self) -> None:
        self._at_breakpoint.close()


def _portable(value: Any) -> Any:
    """A test may put anything in its report, and pytest tells tuples from lists."""
    if type(value) in (str, int, float, bool, bytes) or value is None:
        return value
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return (tuple if isinstance(value, tuple) else list)(map(_portable, value))
    return plain(value)


def _interrupt_once(*_: object) -> None:
    """Ctrl-C comes from the terminal and again from the launcher, which must not end teardown."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _raised(error: BaseException) -> messages.Raised:
    if isinstance(error, pytest.exit.Exception):
        return messages.Raised("exit", error.msg, error.returncode)
    if isinstance(error, KeyboardInterrupt):
        return messages.Raised("interrupt", "")
    return messages.Raised("error", traceback.format_exc())
