"""The two event loops of a process, each in a thread of its own and started on first use."""

import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_llmeval.errors import TimedOut
from pytest_llmeval.runtime.context import current_deadline
from pytest_llmeval.runtime.deadlines import POLL, wait_for
from pytest_llmeval.runtime.threads import after_fork, start_daemon

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Loop:
    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._answered: threading.Event | None = None
        self._lock = threading.Lock()

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        """Run `work` there, in the caller's context. Cancelling the future cancels it."""
        import asyncio

        return asyncio.run_coroutine_threadsafe(work, self._started())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` there and wait for it, until the case's deadline."""
        __tracebackhide__ = True
        return wait_for(self.submit(work), current_deadline())

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` there, from any loop."""
        import asyncio

        if threading.current_thread() is self._thread:
            return await work
        return await asyncio.wrap_future(self.submit(work))

    def call(self, function: Callable[[], Any]) -> Any:
        """The value of a plain or async function."""
        __tracebackhide__ = True
        if not inspect.iscoroutine(value := function()):
            return value
        try:
            return self.wait(value)
        except TimedOut:
            if loop := self._loop:  # which this very coroutine may be blocking
                self._answered = threading.Event()
                loop.call_soon_threadsafe(self._answered.set)
            raise

    def _started(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        with self._lock:
            if self._answered and not self._answered.wait(POLL):
                self._loop = None  # what is on the old one times out with it
            self._answered = None
            if (loop := self._loop) is None:
                loop = self._loop = asyncio.new_event_loop()
                # All cases may share it, and asyncio's own has only a few threads for `to_thread`.
                loop.set_default_executor(ThreadPoolExecutor(max_workers=4096))
                self._thread = start_daemon(partial(_serve, loop), self._name)
            return loop


def _serve(loop: "asyncio.AbstractEventLoop") -> None:
    while True:
        # asyncio hands these to whoever awaits the task, and also stops the loop for every case.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


# Users' coroutines share one loop, so that they can share async clients. They may block it, for
# one by calling `llm.chat`, so model calls have their own.
model_loop = Loop("models")
user_loop = Loop("tests")
