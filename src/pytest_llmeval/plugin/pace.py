"""Whether more cases at once would be of any use."""

from collections import deque

from pytest_llmeval.runtime.deadlines import now

BRIEF = 0.005  # seconds: cases this short wait for nothing, and only get in each other's way
STALL = 0.1  # seconds without a finished case, after which brief ones get another place
_OUTLIERS = 0.2  # the share of brief cases that an import or the scheduler may hold up


class Pace:
    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=15)  # how long the last cases took
        self._moved = 0.0

    def note(self, seconds: float | None = None) -> None:
        """A case has ended, or a place was added. `seconds` are those of a typical case."""
        self._moved = now()
        if seconds is not None:
            self._recent.append(seconds)

    def keeps_up(self, brief: float = BRIEF, *, presumed: bool = False) -> bool:
        """Most cases are brief, and none holds up the rest. Before the first it is `presumed`."""
        slow = [seconds >= brief for seconds in self._recent]
        most = sum(slow) <= len(slow) * _OUTLIERS if slow else presumed
        return most and now() - self._moved < STALL
