"""Takes the interpreter back from a thread that never lets go of it. Linux only.

A `re` pattern that backtracks does that. Outside the main thread nothing can interrupt it, and
no other Python code runs. So each thread has a kernel timer on its own CPU time, which the
watchdog keeps winding. If one runs out, its signal lands in the guilty thread, where the handler
waits for ever. That frees the interpreter, and the case times out like any other that hangs.
"""

import functools
import os
import signal
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_llmeval.runs.deadlines import running

AVAILABLE = sys.platform == "linux"
_SIGEV_THREAD_ID = 4
_timers: dict[int, Any] = {}  # by thread
_setting = bytes(struct.calcsize("4l"))  # a struct itimerspec; all zeros is off
_lock = threading.Lock()


def wind(seconds: int) -> None:
    """Give every thread this much more CPU time, or with 0 as much as it likes."""
    global _setting
    with _lock:
        _setting = struct.pack("4l", 0, 0, seconds, 0)
        for timer in _timers.values():
            _library().timer_settime(timer, 0, _setting, None)


@contextmanager
def parkable() -> Iterator[None]:
    """Give the calling thread a timer."""
    thread = threading.get_native_id()
    if not AVAILABLE or thread in _timers:
        yield
        return
    import ctypes

    with _lock:
        library, timer = _library(), ctypes.c_void_p()
        event = struct.pack("Piii", 0, _signal(), _SIGEV_THREAD_ID, thread).ljust(64, b"\0")
        if library.timer_create(time.CLOCK_THREAD_CPUTIME_ID, event, ctypes.byref(timer)) == 0:
            _timers[thread] = timer
            library.timer_settime(timer, 0, _setting, None)
    try:
        yield
    finally:
        with _lock:
            if _timers.pop(thread, None) is not None:
                library.timer_delete(timer)


def _start_afresh() -> None:
    """A forked child has no watchdog to wind its timers, nor the thread that may hold the lock."""
    global _lock
    _lock = threading.Lock()
    _timers.clear()
    wind(0)


if AVAILABLE:
    os.register_at_fork(after_in_child=_start_afresh)


def _signal() -> int:
    return signal.SIGRTMIN + 11


@functools.cache
def _library() -> Any:
    import ctypes

    library: Any = ctypes.PyDLL("librt.so.1")
    # A handler from Python's `signal` module would wait for the main thread to run.
    library.handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(_park)
    library.signal(_signal(), library.handler)
    return library


def _park(_: int) -> None:
    if deadline := running.get():
        deadline.miss()
    never = threading.Lock()
    never.acquire()
    never.acquire()
