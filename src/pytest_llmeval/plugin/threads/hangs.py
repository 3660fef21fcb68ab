"""The last resorts for a hang in pytest's own process, where there is no worker to end."""

import faulthandler
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_llmeval.runtime.deadlines import watchdog
from pytest_llmeval.runtime.exits import exit_now
from pytest_llmeval.runtime.threads import start_daemon

_LINGER = 2.0  # seconds that Python gets to exit by itself


@contextmanager
def exiting_when_frozen(config: pytest.Config) -> Iterator[None]:
    """The process prints where it was stuck. Its report is unfinished, and can be resumed."""
    stderr = os.dup(2)  # pytest is not capturing now

    def arm(seconds: float) -> None:
        if math.isinf(seconds):
            faulthandler.cancel_dump_traceback_later()
        else:
            faulthandler.dump_traceback_later(seconds, exit=True, file=stderr)

    # There is one such timer per process, and pytest's own setting has the first claim.
    loaded = config.pluginmanager.has_plugin("faulthandler")
    watchdog.arm = None if loaded and float(config.getini("faulthandler_timeout") or 0) else arm
    try:
        yield
    finally:
        watchdog.rest()
        watchdog.arm = None
        os.close(stderr)


def exit_despite_threads(session: pytest.Session) -> None:
    """Python waits at exit for the threads and pools that an abandoned case left hanging."""

    def force() -> None:
        time.sleep(_LINGER)
        exit_now(session.exitstatus)

    program = Path(sys.argv[0])
    if "pytest" in (program.stem, program.parent.name):  # and not a program that goes on after it
        start_daemon(force, "exit")
