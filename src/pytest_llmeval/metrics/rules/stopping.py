"""Time limits for rule checks: no output, and no pattern of a user's, may keep one running."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pytest_llmeval.errors import LlmevalError, TimedOut
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.rules.common import compiled
from pytest_llmeval.models.gateway import active
from pytest_llmeval.runs.threads import interrupt, start_daemon

T = TypeVar("T")
SEARCH_SECONDS = 5.0
CHECK_SECONDS = 30.0
_TICK = 0.1
_lock = threading.Lock()


@dataclass
class _Watch:
    left: float  # seconds
    over: bool = False
    expired: bool = False


_watches: dict[threading.Thread, _Watch] = {}


def allowed(seconds: float) -> float:
    with suppress(LlmevalError):  # outside a run there is no policy
        return min(seconds, active().settings.timeout)
    return seconds


def too_slow(seconds: float) -> CannotScore:
    return CannotScore(
        f"the check timed out after {seconds:g} s. Score a part of the output, or simplify it."
    )


def search(pattern: Any, text: str, method: str = "search") -> Any:
    """The first match of a user's pattern."""
    find = getattr(compiled(pattern), method)
    # Letting other threads run slows a search, so only one that proves long does it.
    with suppress(TimeoutError):
        return find(text, timeout=0.01, concurrent=False)
    seconds = allowed(SEARCH_SECONDS)
    try:
        return find(text, timeout=seconds, concurrent=True)
    except TimeoutError:
        raise CannotScore(
            f"the pattern timed out after {seconds:g} s. Remove its nested repeats."
        ) from None


def limited(work: Callable[[], T]) -> T:
    """Run Python code whose time can grow faster than the output, in any thread."""
    if is_limited():
        return work()
    watch = _Watch(seconds := allowed(CHECK_SECONDS))
    try:
        try:
            with _lock:
                _watcher()
                _watches[threading.current_thread()] = watch
            return work()
        finally:
            watch.over = True  # first, since an interruption may cut the rest short
            with _lock:  # one that is on its way arrives by now
                _watches.pop(threading.current_thread(), None)
    except TimedOut:
        if not watch.expired:  # the case's own time is up
            raise
        raise too_slow(seconds) from None


def is_limited() -> bool:
    watch = _watches.get(threading.current_thread())
    return watch is not None and not watch.over


@cache
def _watcher() -> threading.Thread:
    def keep_watch() -> None:
        while True:
            time.sleep(_TICK)
            with _lock:
                running = [pair for pair in _watches.items() if not pair[1].over]
                for thread, watch in running:
                    watch.left -= _TICK / len(running)  # checks that overlap share one interpreter
                    if watch.left < 0:
                        # Again and again: Python drops an exception that lands in a finalizer.
                        watch.expired = True
                        interrupt(thread)

    return start_daemon(keep_watch, "checks")
