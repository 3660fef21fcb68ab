"""Ends a process in which one thread never lets go of the interpreter.

A `re` pattern that backtracks does that. In the main thread an alarm breaks in; in any other,
no Python code runs again, so only faulthandler's own thread can act.
"""

import faulthandler
import os
import threading

import pytest

from pytest_llmeval.runs.threads import start_daemon

_GRACE = 5.0  # seconds past the timeout
_REARM = 1.0


class Watchdog:
    def __init__(self, config: pytest.Config, timeout: float) -> None:
        # There is one such timer per process, and pytest's own setting has the first claim.
        own = config.pluginmanager.has_plugin("faulthandler") and config.getini(
            "faulthandler_timeout"
        )
        self._stderr = None if float(own or 0) else os.dup(2)
        self._seconds = timeout + _GRACE
        self._feeder: threading.Thread | None = None

    def start(self) -> None:
        if self._stderr is not None:
            self._resting = threading.Event()
            self._arm()
            self._feeder = start_daemon(self._feed, "watchdog")

    def rest(self) -> None:
        if self._feeder:
            self._resting.set()
            self._feeder.join()
            self._feeder = None
            faulthandler.cancel_dump_traceback_later()

    def close(self) -> None:
        self.rest()
        if self._stderr is not None:
            os.close(self._stderr)

    def _feed(self) -> None:
        while not self._resting.wait(_REARM):
            self._arm()

    def _arm(self) -> None:
        faulthandler.dump_traceback_later(self._seconds, exit=True, file=self._stderr or 2)
