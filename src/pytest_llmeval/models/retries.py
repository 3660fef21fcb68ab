"""When a request that failed is sent again."""

import random

from pytest_llmeval.models.failures import Failure

MAX_WAIT = 120.0  # seconds that one call may spend between its attempts
_jitter = random.SystemRandom()  # the application may have seeded `random`, and relies on it


class Backoff:
    def __init__(self, retries: int, answered: int) -> None:
        """`answered` counts the requests that the host has served, here and below."""
        self._retries, self._answered = retries, answered
        self._failures, self._waited = 0, 0.0

    def wait(self, failure: Failure, answered: int) -> float | None:
        """The seconds until the next attempt, or None to give up."""
        progress, self._answered = answered > self._answered, answered
        # While others get through, a 429 says only that it was not this call's turn.
        queued = failure.kind == "limited" and progress and self._retries
        self._failures = 0 if queued else self._failures + 1
        step, wait = max(self._failures - 1, 0), failure.retry_after
        if failure.kind == "limited" and (step or wait is None):
            # Six of these outlast a quota that is counted by the minute.
            wait = max(wait or 0, min(0.25 * 4**step, 32) * _jitter.uniform(0.8, 1))
        elif wait is None:
            wait = min(0.25 * 2**step, 16) * _jitter.uniform(0.5, 1)
        self._waited = wait if queued else self._waited + wait
        allowed = (
            min(self._retries, 1)
            if failure.kind == "unreachable" and not answered
            else self._retries
        )
        if (
            failure.kind in ("fatal", "rejected")
            or self._failures > allowed
            or self._waited > MAX_WAIT
        ):
            return None
        return wait
