"""Runs the coming cases ahead, in threads, while pytest reports them one by one."""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context

from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.runtime.deadlines import POLL
from pytest_llmeval.runtime.threads import start_daemon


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
        self._context = copy_context()  # with the variables that their fixtures have set
        self._queue = deque(attempt for attempt in attempts if attempt.result is None)
        self._pending = set(self._queue)
        self._running: set[Attempt] = set()
        self._room = threading.Semaphore(window) if window else None
        self._counted: Attempt | None = None  # the last one to make room for another
        self._awaited: Attempt | None = None
        self._changed = threading.Condition()
        self._threads = 0
        self._add_thread()

    def wait(self, attempt: Attempt) -> bool:
        """Wait a moment, and say whether `attempt` has ended."""
        with self._changed:
            self._awaited = attempt
            if not self._changed.wait_for(lambda: attempt not in self._pending, POLL):
                return False
        if self._room and attempt.started and attempt is not self._counted:
            self._counted = attempt
            self._room.release()
        return True

    def cancel(self) -> None:
        """Start nothing more."""
        with self._changed:
            self._pending.difference_update(self._queue)
            self._queue.clear()
        if self._room:
            self._room.release(self._concurrency)

    def running(self) -> list[Attempt]:
        with self._changed:
            return list(self._running)

    def abandon(self, attempt: Attempt) -> None:
        """Leave its thread behind, and start another in its place."""
        if self._finish(attempt):
            self._threads -= 1
            self._add_thread()

    def _add_thread(self) -> None:
        with self._changed:
            if not self._queue or self._threads >= self._concurrency:
                return
            self._threads += 1
        start_daemon(self._work, "case")

    def _work(self) -> None:
        ours = True  # until it is abandoned
        while ours and (attempt := self._take()):
            self._add_thread()
            try:
                self._context.copy().run(self._run, attempt)
            finally:
                ours = self._finish(attempt)

    def _take(self) -> Attempt | None:
        if self._room:
            self._room.acquire()
        with self._changed:
            if not self._queue:
                return None
            self._running.add(attempt := self._queue.popleft())
            return attempt

    def _finish(self, attempt: Attempt) -> bool:
        with self._changed:
            if attempt not in self._running:
                return False
            self._running.remove(attempt)
            self._pending.remove(attempt)
            if attempt is self._awaited:
                self._changed.notify()
            return True
