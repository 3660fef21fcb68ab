"""The last resorts for a hang in pytest's own process, where there is no worker to end."""

import faulthandler
import math
import os
import sys
import threading
import time
from pathlib import Path

import pytest

from pytest_llmeval.runtime.deadlines import POLL, now, watchdog
from pytest_llmeval.runtime.exits import exit_now
from pytest_llmeval.runtime.threads import start_daemon

_LINGER = 2.0  # seconds that Python gets to exit by itself


class FreezeGuard:
    """Ends the process if it stays frozen. It prints where, and its report can be resumed.

    faulthandler's timer needs no interpreter, but is slow to set. So a thread keeps it up to date.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._stderr = os.dup(2)  # pytest is not capturing now
        self._until, self._armed = math.inf, False
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        # There is one such timer per process, and pytest's own setting has the first claim.
        loaded = config.pluginmanager.has_plugin("faulthandler")
        if not (loaded and float(config.getini("faulthandler_timeout") or 0)):
            watchdog.arm = self._expect
            config.pluginmanager.register(self, "llmeval-freeze-guard")

    def _expect(self, seconds: float) -> None:
        self._until = now() + seconds
        if not self._armed and seconds < math.inf:
            self._thread = self._thread or start_daemon(self._follow, "watchdog")
            self._update()

    def _follow(self) -> None:
        while not self._closed.wait(POLL):
            self._update()

    def _update(self) -> None:
        with self._lock:
            if (left := self._until - now()) < math.inf:
                faulthandler.dump_traceback_later(max(left, 0.001), exit=True, file=self._stderr)
            elif self._armed:
                faulthandler.cancel_dump_traceback_later()
            self._armed = left < math.inf

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self) -> None:
        self._update()  # pytest cancels the timer at each failure

    def close(self) -> None:
        watchdog.arm, self._until = None, math.inf
        self._closed.set()
        self._update()
        os.close(self._stderr)


def exit_despite_threads(session: pytest.Session) -> None:
    """Python waits at exit for the threads and pools that an abandoned case left hanging."""

    def force() -> None:
        time.sleep(_LINGER)
        exit_now(session.exitstatus)

    program = Path(sys.argv[0])
    if "pytest" in (program.stem, program.parent.name):  # and not a program that goes on after it
        start_daemon(force, "exit")
