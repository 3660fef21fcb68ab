"""The two event loops of a run, each in a thread of its own and started on first use."""

import inspect
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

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

        return asyncio.run_coroutine_threadsafe(_contained(work), self._started())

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
                self._thread = start_daemon(self._loop.run_forever, self._name)
            return self._loop

    def _new_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        return asyncio.new_event_loop()


async def _contained(work: Coroutine[Any, Any, T]) -> T:
    __tracebackhide__ = True
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:  # these would end the loop for every case
        raise RuntimeError(f"the code raised {error!r}") from error


class UserLoop(Loop):
    """Users' coroutines share it, so that they can share async clients. One may block it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._deadlines: WeakKeyDictionary[asyncio.Task[Any], Deadline | None] = WeakKeyDictionary()
        self._answered = threading.Event()
        self._answered.set()
        self._holder: asyncio.Task[Any] | None = None
        self._held_since = self._checked = 0.0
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

    def check(self, patience: float) -> float:
        """For the watchdog: how long one task has blocked the loop since the last check.

        That time is charged to the task's deadline. Once that is missed, or after `patience`
        seconds, the task is interrupted. If that does not free the loop, it is replaced.
        """
        if (loop := self._loop) is None or self._thread is None:
            return 0.0
        import asyncio

        now, task = time.monotonic(), asyncio.current_task(loop)
        blocked, self._checked = now - self._checked, now
        if self._answered.is_set() or task is not self._holder:
            self._holder, self._held_since, self._interrupted = task, now, False
            self._answered = threading.Event()
            loop.call_soon_threadsafe(self._answered.set)
            return 0.0
        if deadline := self._deadlines.get(task) if task else None:
            deadline.end -= blocked
        if self._interrupted:
            self._loop = None
            self._answered.set()
            for stranded in asyncio.all_tasks(loop):  # should the thread ever wake
                stranded.cancel()
        elif (deadline and deadline.missed) or now - self._held_since > patience:
            if deadline:
                deadline.miss()
            interrupt(self._thread)
            self._interrupted = True
        return blocked

    def _new_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        def new_task(loop: asyncio.AbstractEventLoop, work: Any, **settings: Any) -> Any:
            task = asyncio.Task(work, loop=loop, **settings)
            self._deadlines[task] = running.get()
            return task

        loop = super()._new_loop()
        loop.set_task_factory(new_task)
        return loop


# Users' coroutines may block, for one by calling `llm.chat`, so model calls have their own loop.
model_loop = Loop("models")
user_loop = UserLoop("tests")
