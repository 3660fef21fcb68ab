"""Threads of our own. They never keep the process alive, so one that hangs can be left behind."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class _Daemon(threading.Thread):
    @property
    def daemon(self) -> bool:  # type: ignore[override]
        """A thread inherits this from the one that makes it, and the application's must not."""
        return not (self._begun and threading.current_thread() is self)

    _begun = False

    def run(self) -> None:
        self._begun = True
        super().run()


def start_daemon(work: Callable[[], Any], name: str) -> threading.Thread:
    thread = _Daemon(target=work, name=f"llmeval-{name}", daemon=True)
    Context().run(thread.start)  # the thread belongs to no case
    return thread


def after_fork(child: Callable[[], None], parent: Callable[[], None] = lambda: None) -> None:
    """A forked child has none of its parent's threads, and so must start its own."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=child, after_in_parent=parent)


class Helpers:
    """As many threads as are needed: one that hangs delays nothing else."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Context, Callable[[], Any]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        """Run `work` in the caller's context."""
        pending: Future[T] = Future()
        self._jobs.put((pending, copy_context(), work))
        if not self._idle.acquire(blocking=False):
            start_daemon(self._serve, "helper")
        return pending

    def _serve(self) -> None:
        while True:
            self._run(*self._jobs.get())

    def _run(self, pending: "Future[Any]", context: Context, work: Callable[[], Any]) -> None:
        __tracebackhide__ = True
        if not pending.set_running_or_notify_cancel():
            return self._idle.release()
        settle: Callable[[Any], None] = pending.set_result
        try:
            value = context.run(work)
        except BaseException as error:
            settle, value = pending.set_exception, error
        self._idle.release()  # first, or the caller's next job would start another thread
        return settle(value)


helpers = Helpers()
