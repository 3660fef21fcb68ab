"""The two event loops of a run, each in a thread of its own and started on first use."""

import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from pytest_llmeval.errors import TimedOut
from pytest_llmeval.runs.deadlines import Deadline, running, settles
from pytest_llmeval.runs.threads import interrupt, start_daemon

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Loop:
    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        """Run `work` there, in the caller's context. Cancelling the future cancels it."""
        import asyncio

        return asyncio.run_coroutine_threadsafe(work, self._started())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` there and wait for it. Whatever ends the wait cancels the work."""
        __tracebackhide__ = True
        pending = self.submit(work)
        try:
            return pending.result()
        finally:
            pending.cancel()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` there, from any loop."""
        import asyncio

        if threading.current_thread() is self._thread:
            return await work
        return await asyncio.wrap_future(self.submit(work))

    def _started(self) -> "asyncio.AbstractEventLoop":
        with self._lock:
            if self._loop is None:
                self._loop = self._new_loop()
                self._thread = start_daemon(partial(_serve, self._loop), self._name)
            return self._loop

    def _new_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        return asyncio.new_event_loop()


def _serve(loop: "asyncio.AbstractEventLoop") -> None:
    while True:
        # asyncio hands these to whoever awaits the task, and also stops the loop for every case.
        with suppress(SystemExit, KeyboardInterrupt, TimedOut):
            loop.run_forever()


class UserLoop(Loop):
    """Users' coroutines share it, so that they can share async clients. One may block it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._deadlines: WeakKeyDictionary[asyncio.Task[Any], Deadline | None] = WeakKeyDictionary()
        self._answered = threading.Event()
        self._answered.set()
        self._holder: asyncio.Task[Any] | None = None
        self._held = 0.0  # seconds for which the holder has let nothing else run
        self._interrupted = False

    def call(self, function: Callable[[], Any], again: Callable[[], None] | None = None) -> Any:
        """The value of a plain or async function, by the running deadline.

        If another case hangs the loop for good, it is called anew on the next one, after `again`.
        """
        __tracebackhide__ = True
        while inspect.iscoroutine(value := function()):
            loop, pending = self._started(), self.submit(value)
            try:
                while not settles(pending, running.get()) and loop is self._loop:
                    pass
                if loop is self._loop or (pending.done() and not pending.cancelled()):
                    return pending.result()
            finally:
                pending.cancel()
            if again:
                again()
        return value

    def check(self, passed: float, patience: float) -> float:
        """For the watchdog: how many of the `passed` seconds count against one task alone.

        They are charged to the task that it finds running. One that blocks the loop past its
        deadline, or for `patience` seconds, is interrupted. If that fails, the loop is replaced.
        """
        if (loop := self._loop) is None or self._thread is None:
            return 0.0
        import asyncio

        task = asyncio.current_task(loop)
        deadline = self._deadlines.get(task) if task else None
        # A task that has outlived its case has no time to charge, and would stop the clock.
        charged = passed if deadline and deadline.left() > 0 else 0.0
        if deadline:
            deadline.end -= charged
        if self._answered.is_set() or task is not self._holder:
            self._holder, self._held, self._interrupted = task, 0.0, False
            self._answered = threading.Event()
            loop.call_soon_threadsafe(self._answered.set)
            return charged
        self._held += passed
        if self._interrupted:
            self._loop = None
            self._answered.set()
            for stranded in asyncio.all_tasks(loop):  # should the thread ever wake
                stranded.cancel()
        elif (deadline and deadline.missed) or self._held > patience:
            if deadline:
                deadline.miss()
            interrupt(self._thread)
            self._interrupted = True
        return passed if self._interrupted else charged

    def _new_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        def new_task(loop: asyncio.AbstractEventLoop, work: Any, **settings: Any) -> Any:
            task = asyncio.Task(work, loop=loop, **settings)
            self._deadlines[task] = running.get()
            return task

        loop = super()._new_loop()
        loop.set_task_factory(new_task)
        # All cases share it, and asyncio's own has only a few threads for `to_thread`.
        loop.set_default_executor(ThreadPoolExecutor(max_workers=4096))
        return loop


# Users' coroutines may block, for one by calling `llm.chat`, so model calls have their own loop.
model_loop = Loop("models")
user_loop = UserLoop("tests")
