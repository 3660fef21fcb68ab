"""Threads that never keep the process alive, and that can be given up on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from pytest_llmeval.errors import TimedOut
from pytest_llmeval.runs.parking import parkable

T = TypeVar("T")


def start_daemon(work: Callable[[], Any], name: str) -> threading.Thread:
    def run() -> None:
        with suppress(TimedOut), parkable():
            work()

    thread = threading.Thread(target=run, name=f"llmeval-{name}", daemon=True)
    Context().run(thread.start)  # the thread belongs to no case
    return thread


def interrupt(thread: threading.Thread) -> None:
    """Raise TimedOut in a thread as soon as it runs Python code again."""
    import ctypes

    identity = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(TimedOut))


_dismissed: list[threading.Thread] = []


def dismiss(thread: threading.Thread) -> None:
    """Interrupt a thread that is to take no more work, now and at each `insist`."""
    _dismissed.append(thread)
    interrupt(thread)


def insist() -> None:
    """Code may swallow an interruption, and Python drops one that lands in a finalizer."""
    for thread in list(_dismissed):
        (interrupt if thread.is_alive() else _dismissed.remove)(thread)


class _Job(Future[T]):
    """Cancelling it while it runs interrupts its thread, which then takes no other job."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__()
        self._work, self._context = work, copy_context()
        self._thread: threading.Thread | None = None
        self._claim = threading.Lock()  # taken by whichever comes first: its end, or a cancel

    def run(self) -> bool:
        """Whether the thread may go on."""
        self._thread = threading.current_thread()
        if not self.set_running_or_notify_cancel():
            return True
        try:
            value = self._context.run(self._work)
        except BaseException as error:
            ours = self._claim.acquire(blocking=False)
            self.set_exception(error)
        else:
            ours = self._claim.acquire(blocking=False)
            self.set_result(value)
        return ours

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if not cancelled and self._thread and self._claim.acquire(blocking=False):
            dismiss(self._thread)
        return cancelled


class Helpers:
    """As many threads as are needed: one that hangs delays nothing else."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job[Any]] = SimpleQueue()
        self._idle = 0
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        job = _Job(work)
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                start_daemon(self._serve, "helper")
        self._jobs.put(job)
        return job

    def _serve(self) -> None:
        while self._jobs.get().run():
            with self._lock:
                self._idle += 1


helpers = Helpers()


def forsake_pools() -> None:
    """Python waits at exit for every pool, and one that a case left hanging never ends.

    The threads that a case started are daemons, which tells its pools from others.
    """
    from concurrent.futures import process, thread

    pools: Any = thread._threads_queues
    for worker in [worker for worker in pools if worker.daemon]:
        del pools[worker]
    managers: Any = process._threads_wakeups
    for manager in [manager for manager in managers if manager.daemon]:
        for child in list(manager.processes.values()):
            child.kill()
