"""Time limits. Time in which one case kept the others from running counts against it alone."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from pytest_llmeval.errors import TimedOut

T = TypeVar("T")
POLL = 0.1  # seconds between looks at a deadline, which may move


class Clock:
    """The monotonic clock, less the time that is excused. Only the watchdog's thread sets it."""

    def __init__(self) -> None:
        # When it last ticked, the gap that means that all stood still, and the excused seconds.
        self._state = 0.0, math.inf, 0.0

    def __call__(self) -> float:
        ticked, standstill, excused = self._state
        now = time.monotonic()
        return (ticked if now - ticked >= standstill else now) - excused

    def tick(self, standstill: float, excuse: float = 0.0) -> None:
        """If the next tick takes `standstill` seconds or more, that gap will not count."""
        ticked, before, excused = self._state
        now = time.monotonic()
        self._state = (
            now,
            standstill,
            excused + (now - ticked if now - ticked >= before else excuse),
        )

    @property
    def excused(self) -> float:
        return self._state[2]


clock = Clock()


class Deadline:
    """When a test's body or a metric must have ended."""

    def __init__(self, seconds: float) -> None:
        self.end = clock() + seconds

    def left(self) -> float:
        return self.end - clock()

    def miss(self) -> None:
        """Its work has timed out, whatever the clock says."""
        self.end = -math.inf

    @property
    def missed(self) -> bool:
        return self.end == -math.inf


running: ContextVar[Deadline | None] = ContextVar("llmeval_deadline", default=None)


def settles(pending: "Future[Any]", deadline: Deadline | None) -> bool:
    """Wait a while for `pending`, and say whether it is done. Past the deadline it raises."""
    try:
        pending.exception(max(min(deadline.left(), 5 * POLL), 0) if deadline else 5 * POLL)
    except TimeoutError:
        if deadline and deadline.left() <= 0:
            deadline.miss()
            raise TimedOut from None
        return False
    return True


@contextmanager
def alarm(deadline: Deadline) -> Iterator[None]:
    """Raise TimedOut in the main thread at the deadline, where the platform has alarms."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGALRM"):
        yield
        return
    outer, seconds = signal.getitimer(signal.ITIMER_REAL)[0], max(deadline.left(), 0.001)
    if 0 < outer <= seconds:  # another plugin's alarm comes first
        yield
        return

    def expire(*_: Any) -> None:
        if deadline.left() <= POLL:
            deadline.miss()
            raise TimedOut

    started, handler = time.monotonic(), signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # again and again: clean-up may hang too
    try:
        yield
    finally:
        left = max(outer - (time.monotonic() - started), 0.001) if outer else 0
        signal.setitimer(signal.ITIMER_REAL, left)
        signal.signal(signal.SIGALRM, handler)
