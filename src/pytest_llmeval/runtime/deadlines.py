"""Time limits for a test's body and its metrics."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from pytest_llmeval.errors import TimedOut

T = TypeVar("T")
POLL = 0.25  # seconds between checks of a deadline, which may move
GRACE = 5.0  # seconds past a deadline at which a process that has not noticed it is ended
now = partial(time.perf_counter)  # wrapped, so that freezegun does not find and replace it


class Stopwatch:
    """A clock that stands still while anyone is inside its `with`, or its `source` does."""

    def __init__(self, source: Callable[[], float] = now) -> None:
        self._source = source
        self._holders, self._since, self._lost = 0, 0.0, 0.0
        self._lock = threading.Lock()

    def read(self) -> float:
        return (self._since if self._holders else self._source()) - self._lost

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._since = self._source()
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._holders == 1:
                self._lost += self._source() - self._since
            self._holders -= 1


class Deadline(Stopwatch):
    """When some work must have ended. It draws no nearer while a call waits its turn."""

    any_missed = False  # whether some work in this process may have been left hanging

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.end = self.read() + seconds

    def left(self) -> float:
        return self.end - self.read()

    def miss(self) -> None:
        """Its work has timed out, whatever the clock says."""
        self.end, Deadline.any_missed = -math.inf, True

    @property
    def missed(self) -> bool:
        return self.end == -math.inf

    def check(self) -> None:
        if (left := self.left()) <= 0:
            self.miss()
            raise TimedOut
        watchdog.expect(left)


class Watchdog:
    """Code that holds the interpreter, or swallows TimedOut, can be ended only from outside.

    The main thread says when it will next show that it runs. `arm` has the process ended if that
    is not so within the seconds given.
    """

    arm: Callable[[float], None] | None = None

    def expect(self, seconds: float) -> None:
        if self.arm and on_main_thread():
            self.arm(seconds + GRACE)

    def rest(self) -> None:
        self.expect(math.inf)


watchdog = Watchdog()
# A metric's or a check's own. A test's body has its trial's.
running: ContextVar[Deadline | None] = ContextVar("llmeval_deadline", default=None)


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def under(deadline: Deadline) -> Iterator[None]:
    token = running.set(deadline)
    try:
        yield
    finally:
        running.reset(token)


def wait_for(pending: "Future[T]", deadline: Deadline | None) -> T:
    """The result of `pending`, or TimedOut. Whatever ends the wait cancels the work."""
    __tracebackhide__ = True
    try:
        while not pending.done():
            try:
                pending.exception(min(max(deadline.left(), 0.01), GRACE) if deadline else GRACE)
            except TimeoutError:
                if deadline:
                    deadline.check()
        return pending.result()
    finally:
        pending.cancel()
