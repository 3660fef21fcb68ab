"""Whether more workers would be of any use."""

from collections import deque

from pytest_llmeval.runtime.deadlines import now

_BRIEF = 0.005  # seconds: cases this short wait for nothing, and gain nothing from more workers
_STALL = 0.1  # seconds without a finished case, after which brief ones get another worker
_SLACK = 4  # times that the mean may be longer, since busy cores hold some brief cases up


class Pace:
    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=15)  # how long the last cases took
        self._moved = 0.0

    def note(self, seconds: float | None = None) -> None:
        """A case has ended, or a worker was added. `seconds` are those of a typical case."""
        self._moved = now()
        if seconds is not None:
            self._recent.append(seconds)

    def keeps_up(self, brief: float = _BRIEF, *, presumed: bool = False) -> bool:
        """Most cases are brief, and none holds up the rest. Before the first it is `presumed`."""
        recent, are_brief = self._recent, presumed
        if recent:
            middle, mean = sorted(recent)[len(recent) // 2], sum(recent) / len(recent)
            are_brief = middle < brief and mean < _SLACK * brief
        return are_brief and now() - self._moved < _STALL
