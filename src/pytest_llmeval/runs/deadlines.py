"""Time limits. Time in which one case kept the others from running counts against it alone."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pytest_llmeval.errors import TimedOut

POLL = 0.1  # seconds between looks at a deadline, which may move
_GAP = 0.5  # seconds without a tick that say that the watchdog could not run


class Clock:
    """The monotonic clock, less the time that is excused. Only the watchdog sets it."""

    def __init__(self) -> None:
        # At the last tick: its reading, the real and CPU times, and the gaps that are excused.
        self._state = 0.0, 0.0, 0.0, math.inf, math.inf

    def __call__(self) -> float:
        reading, ticked, cpu, standstill, suspension = self._state
        passed = time.monotonic() - ticked
        if passed >= standstill:
            return reading
        if passed >= suspension:  # a suspended process uses no CPU
            passed = min(passed, time.process_time() - cpu)
        return reading + passed

    def since_tick(self) -> float:
        return self() - self._state[0]

    def tick(self, standstill: float, excuse: float = 0.0) -> None:
        """If the next tick takes `standstill` seconds or more, that gap will not count."""
        reading, now = self() - excuse, time.monotonic()
        # Gap after gap is no suspension, but code that waits without letting go of the interpreter.
        again = now - self._state[1] >= _GAP and self._state[3] < math.inf
        suspension = math.inf if again or standstill == math.inf else _GAP
        self._state = reading, now, time.process_time(), standstill, suspension


clock = Clock()


class Stopwatch:
    """A clock that stands still while anyone is inside its `with`."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self._now, self._holders, self._since, self._lost = now, 0, 0.0, 0.0

    def read(self) -> float:
        return (self._since if self._holders else self._now()) - self._lost

    def __enter__(self) -> None:
        if not self._holders:
            self._since = self._now()
        self._holders += 1

    def __exit__(self, *_: object) -> None:
        if self._holders == 1:
            self._lost += self._now() - self._since
        self._holders -= 1


class Deadline(Stopwatch):
    """When a test's body or a metric must have ended.

    It draws no nearer while a call waits its turn. Only the model loop enters it.
    """

    any_missed = False  # whether some work in this process may have been left hanging

    def __init__(self, seconds: float) -> None:
        super().__init__(clock)
        self.end = self.read() + seconds

    def left(self) -> float:
        return self.end - self.read()

    def miss(self) -> None:
        """Its work has timed out, whatever the clock says."""
        self.end, Deadline.any_missed = -math.inf, True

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
