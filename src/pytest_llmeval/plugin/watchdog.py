"""Sees to it that one case which blocks the event loop or the interpreter stops no other."""

import faulthandler
import math
import os
import threading
import time

import pytest

from pytest_llmeval.plugin.trial import Attempt
from pytest_llmeval.runs import parking
from pytest_llmeval.runs.deadlines import POLL, clock
from pytest_llmeval.runs.loops import user_loop
from pytest_llmeval.runs.threads import insist, start_daemon

_WIND_EVERY = 0.5  # seconds
_GRACE = 30.0  # seconds past the timeout at which a frozen process is ended


class Watchdog:
    def __init__(self, config: pytest.Config, timeout: float) -> None:
        # There is one such timer per process, and pytest's own setting has the first claim.
        taken = config.pluginmanager.has_plugin("faulthandler") and float(
            config.getini("faulthandler_timeout") or 0
        )
        self._stderr = None if taken else os.dup(2)
        self._timeout = max(timeout, 1)
        self._thread: threading.Thread | None = None
        self.alone: Attempt | None = None  # the one that runs in pytest's own thread

    def start(self) -> None:
        if self._thread is None:
            self._resting = threading.Event()
            self._wind()
            clock.tick(self._timeout + _WIND_EVERY)
            self._thread = start_daemon(self._watch, "watchdog")

    def rest(self, *, stop_the_clock: bool = False) -> None:
        if self._thread:
            self._resting.set()
            self._thread.join()
            self._thread = None
            parking.wind(0)
            if self._stderr is not None:
                faulthandler.cancel_dump_traceback_later()
        clock.tick(0 if stop_the_clock else math.inf)

    def close(self) -> None:
        self.rest()
        if self._stderr is not None:
            os.close(self._stderr)

    def _watch(self) -> None:
        while not self._resting.wait(POLL):
            excuse = user_loop.check(clock.since_tick(), self._timeout)
            clock.tick(self._timeout + _WIND_EVERY, excuse)
            if time.monotonic() - self._wound > _WIND_EVERY:
                self._wind()
                insist()

    def _wind(self) -> None:
        self._wound = time.monotonic()
        parking.wind(math.ceil(self._timeout) + 1)
        alone = self.alone  # it cannot be left behind, should it swallow every interruption
        if self._stderr is not None and not (alone and alone.timed_out):
            # The last resort. Parking counts CPU time, of which a busy machine gives less.
            seconds = self._timeout * (3 if parking.AVAILABLE else 1) + _GRACE
            faulthandler.dump_traceback_later(seconds, exit=True, file=self._stderr)
