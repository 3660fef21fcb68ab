"""Runs the coming cases ahead, in threads, while pytest reports them one by one."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context

from pytest_llmeval.plugin.trial import Attempt
from pytest_llmeval.runs.deadlines import POLL
from pytest_llmeval.runs.threads import dismiss, start_daemon

# Cases that wait for nothing gain nothing from threads, and handing the interpreter from one to
# the next costs more than they do. After a streak of them, one thread takes turns with pytest's.
_BRIEF = 0.001  # seconds
_STREAK = 100
_STALL = 0.01  # seconds without a finished case that end a streak


class Batch:
    """Attempts that share their fixtures, run `concurrency` at a time and in order.

    `window` bounds how far ahead of the reported case they may start, as -x needs.
    """

    def __init__(
        self,
        attempts: list[Attempt],
        run: Callable[[Attempt], None],
        concurrency: int,
        window: int | None = None,
    ) -> None:
        self.attempts = attempts
        self._run, self._concurrency = run, concurrency
        self._queue = deque(attempt for attempt in attempts if attempt.result is None)
        self._pending = {id(attempt) for attempt in self._queue}
        self._running: dict[int, tuple[Attempt, threading.Thread]] = {}
        self._room = threading.Semaphore(window) if window else None
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._awaited: Attempt | None = None  # None while pytest is busy reporting
        self._counted: Attempt | None = None  # the last one to make room for another
        self._solo: threading.Thread | None = None  # the only one to start cases, in a streak
        self._threads = self._streak = 0
        self._add_thread()

    def wait(
        self, attempt: Attempt, expire: Callable[[Attempt], None], tick: Callable[[], None]
    ) -> None:
        """Return once `attempt` has ended. `expire` is told of each body that runs too long."""
        while id(attempt) in self._pending:
            with self._changed:
                self._awaited = attempt
                self._changed.wait_for(lambda: self._solo or id(attempt) not in self._pending, POLL)
                if self._solo:
                    self._give_a_turn()
                self._awaited = None
            if id(attempt) in self._pending:
                self.give_up(_is_hung, expire)
                tick()
        if self._room and attempt.deadline and attempt is not self._counted:
            self._counted = attempt
            self._room.release()

    def cancel(self) -> None:
        """Start nothing more."""
        with self._changed:
            self._pending -= {id(attempt) for attempt in self._queue}
            self._queue.clear()
            self._solo = None
            self._changed.notify_all()
        if self._room:
            self._room.release(self._concurrency)

    def running(self) -> list[Attempt]:
        return [attempt for attempt, _ in list(self._running.values())]

    def give_up(self, hung: Callable[[Attempt], bool], expire: Callable[[Attempt], None]) -> None:
        """Leave the threads of the `hung` attempts behind, and start others in their place."""
        with self._changed:
            lost = [self._running.pop(id(attempt)) for attempt in self.running() if hung(attempt)]
        for attempt, thread in lost:
            expire(attempt)
            dismiss(thread)
            with self._changed:
                self._end(attempt)
                self._threads -= 1
                self._add_thread()

    def _give_a_turn(self) -> None:
        self._changed.notify_all()
        until = time.monotonic() + POLL
        while self._solo and time.monotonic() < until:
            before = self._streak
            self._changed.wait(_STALL)
            if self._solo and self._streak == before:
                self._solo, self._streak = None, 0
                if self._threads < self._concurrency:
                    self._add_thread()

    def _add_thread(self) -> None:
        self._threads += 1
        start_daemon(self._work, "case")

    def _work(self) -> None:
        while attempt := self._take():
            try:
                Context().run(self._run, attempt)
            finally:
                ours = self._finish(attempt)
            if not ours:
                return  # it was given up on, and another thread took this one's place

    def _take(self) -> Attempt | None:
        if self._room:
            self._room.acquire()
        with self._changed:
            thread = threading.current_thread()
            if self._streak >= _STREAK and self._queue and not self._solo:
                self._solo = thread
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._solo is not thread or self._awaited)
            if not self._queue or self._solo not in (None, thread):
                self._threads -= 1
                return None
            attempt = self._queue.popleft()
            self._running[id(attempt)] = attempt, thread
            grow = bool(self._queue) and self._threads < self._concurrency and not self._solo
            self._threads += grow
        if grow:
            start_daemon(self._work, "case")
        return attempt

    def _finish(self, attempt: Attempt) -> bool:
        # Not the condition: interrupted in its `__enter__`, a thread would keep the lock for good.
        with self._lock:
            if self._running.pop(id(attempt), None) is None:
                return False
            brief = attempt.seconds < _BRIEF and not self._room
            self._streak = self._streak + 1 if brief else 0
            if self._solo and not (brief and self._queue):
                self._solo = None
                self._changed.notify_all()
            self._end(attempt)
            return True

    def _end(self, attempt: Attempt) -> None:
        self._pending.discard(id(attempt))
        if attempt is self._awaited:
            self._changed.notify_all()


def _is_hung(attempt: Attempt) -> bool:
    return bool(attempt.deadline and attempt.deadline.left() < -POLL and not attempt.scoring)
