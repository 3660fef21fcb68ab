"""Threads and event loops that never keep the process alive, and time limits."""

import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_llmeval.errors import TimedOut

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def start_daemon(work: Callable[[], Any], name: str) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"llmeval-{name}", daemon=True)
    Context().run(thread.start)  # the thread belongs to no case
    return thread


class Loop:
    """An event loop in a thread of its own, started on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        """Run `work` there, in the caller's context. Cancelling the future cancels it."""
        import asyncio

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._thread = start_daemon(self._loop.run_forever, self._name)
        return asyncio.run_coroutine_threadsafe(_contained(work), self._loop)

    def wait(self, work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        """Run `work` there and wait for it. Whatever ends the wait cancels the work."""
        __tracebackhide__ = True
        pending = self.submit(work)
        try:
            try:
                pending.exception(timeout)
            except TimeoutError:
                raise TimedOut from None
            return pending.result()
        finally:
            pending.cancel()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` there, from any loop."""
        import asyncio

        if threading.current_thread() is self._thread:
            return await work
        return await asyncio.wrap_future(self.submit(work))


async def _contained(work: Coroutine[Any, Any, T]) -> T:
    __tracebackhide__ = True
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:  # these would end the loop for every case
        raise RuntimeError(f"the code raised {error!r}") from error


# Users' coroutines may block, for one by calling `llm.chat`, so model calls have their own loop.
model_loop = Loop("models")
user_loop = Loop("tests")


class Helpers:
    """Daemon threads, as many as are needed: one that hangs delays nothing else."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = 0
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        future: Future[T] = Future()
        context = copy_context()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(context.run(work))
                except BaseException as error:
                    future.set_exception(error)

        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                start_daemon(self._serve, "helper")
        self._jobs.put(job)
        return future

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            with self._lock:
                self._idle += 1


helpers = Helpers()


def interrupt(thread: threading.Thread) -> None:
    """Raise TimedOut in a thread as soon as it runs Python code again."""
    import ctypes

    identity = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(TimedOut))


def forsake_pools() -> None:
    """Python waits at exit for every thread pool, and one that a case left hanging never ends."""
    from concurrent.futures import thread

    pools: Any = thread._threads_queues
    for worker in [worker for worker in pools if worker.daemon]:
        del pools[worker]


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimedOut in the main thread after `seconds`, where the platform has alarms."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGALRM"):
        yield
        return
    outer = signal.getitimer(signal.ITIMER_REAL)[0]
    if 0 < outer <= seconds:  # another plugin's alarm comes first
        yield
        return

    def expire(*_: Any) -> None:
        raise TimedOut

    started, handler = time.monotonic(), signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # again and again: clean-up may hang too
    try:
        yield
    finally:
        left = max(outer - (time.monotonic() - started), 0.001) if outer else 0
        signal.setitimer(signal.ITIMER_REAL, left)
        signal.signal(signal.SIGALRM, handler)
