"""Ends code that runs past its deadline in the main thread, as pytest-timeout does."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_llmeval.runtime.context import current_deadline
from pytest_llmeval.runtime.deadlines import POLL, now, on_main_thread


def can_alarm() -> bool:
    return hasattr(signal, "SIGALRM") and on_main_thread()


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """From `seconds` on, raise TimedOut here whenever the current deadline is past."""
    if not can_alarm() or 0 < (outer := signal.getitimer(signal.ITIMER_REAL))[0] <= seconds:
        yield  # the earlier alarm may be ours, or pytest-timeout's
        return
    started, handler = now(), signal.signal(signal.SIGALRM, _ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, POLL)  # again and again: clean-up may hang too
    try:
        yield
    finally:
        left = max(outer[0] - (now() - started), 0.001) if outer[0] else 0
        signal.setitimer(signal.ITIMER_REAL, left, outer[1])
        signal.signal(signal.SIGALRM, handler)


def _ring(*_: object) -> None:
    __tracebackhide__ = True
    if deadline := current_deadline():
        deadline.check()
