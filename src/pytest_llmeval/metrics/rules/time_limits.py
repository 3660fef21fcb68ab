"""Time limits for rule checks: no output, and no pattern of a user's, may keep one running."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from pytest_llmeval.errors import LlmevalError, TimedOut
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.rules.common import compiled
from pytest_llmeval.models.gateway import active
from pytest_llmeval.runtime.alarms import alarm, can_alarm
from pytest_llmeval.runtime.deadlines import Deadline, under, wait_for
from pytest_llmeval.runtime.threads import helpers

T = TypeVar("T")
SEARCH_SECONDS = 5.0
CHECK_SECONDS = 30.0
_limited: ContextVar[bool] = ContextVar("llmeval_limited", default=False)


def allowed(seconds: float) -> float:
    with suppress(LlmevalError):  # outside a run there is no policy
        return min(seconds, active().settings.timeout)
    return seconds


def too_slow(seconds: float) -> CannotScore:
    return CannotScore(
        f"the check timed out after {seconds:g} s. Score a part of the output, or simplify it."
    )


def search(pattern: object, text: str, method: str = "search") -> Any:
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
    """Run Python code whose time can grow faster than the output.

    Only the main thread can be interrupted. Elsewhere the work gets a thread to be left behind in.
    """
    if _limited.get():
        return work()
    deadline, token = Deadline(seconds := allowed(CHECK_SECONDS)), _limited.set(True)
    try:
        if not can_alarm():
            return wait_for(helpers.submit(work), deadline)
        with under(deadline), alarm(seconds):
            return work()
    except TimedOut:
        raise too_slow(seconds) from None
    finally:
        _limited.reset(token)
