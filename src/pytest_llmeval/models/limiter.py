"""How many requests a host takes at once, learnt from its 429s."""

import math
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future

STALL = 5.0  # seconds in which no place is freed, after which one more request may go


class Limiter:
    """Open at first. A 429 narrows it to what the host is serving; successes widen it again.

    A widening that is refused doubles the wait before the next, so a fixed limit costs few
    extra requests. Each request goes by a ticket of its own choosing, from any thread.
    """

    def __init__(self) -> None:
        self.limit = math.inf
        self.answered = 0
        self._open: set[Hashable] = set()
        self._waiting: dict[Hashable, Future[None]] = {}
        self._paused_until = self._moved = 0.0
        self._successes = 0
        self._patience = 1  # successes per open request before the next widening
        self._probing = False
        self._lock = threading.Lock()

    def enter(self, ticket: Hashable) -> "Future[None] | None":
        """What to wait for, unless it is this ticket's turn. Ask again now and then."""
        with self._lock:
            if ticket in self._open:
                return None
            # Those that hold the places may be on an event loop that a waiting request blocks.
            stalled = ticket in self._waiting and time.monotonic() - self._moved > STALL
            if stalled or (not self._waiting and len(self._open) < self.limit):
                self._waiting.pop(ticket, None)
                self._open.add(ticket)
                self._moved = time.monotonic()
                return None
            return self._waiting.setdefault(ticket, Future())

    def pause(self) -> float:
        """Seconds that even a request whose turn it is has to wait."""
        return max(self._paused_until - time.monotonic(), 0.0)

    def tickets(self) -> list[Hashable]:
        with self._lock:
            return [*self._waiting, *self._open]

    def leave(self, ticket: Hashable) -> None:
        """Give up its turn, or its place in the queue, if it has either."""
        with self._lock:
            self._open.discard(ticket)
            self._waiting.pop(ticket, None)
            while self._waiting and len(self._open) < self.limit:
                first = next(iter(self._waiting))
                self._open.add(first)
                self._moved = time.monotonic()
                if (turn := self._waiting.pop(first)).set_running_or_notify_cancel():
                    turn.set_result(None)

    def succeeded(self) -> None:
        with self._lock:
            self.answered += 1
            self._successes += 1
            if self._successes >= self.limit * self._patience:
                if self._probing:
                    self._patience = 1
                self.limit += max(1, self.limit // 8) if self._probing else 1
                self._successes, self._probing = 0, True

    def refused(self, retry_after: float) -> None:
        """Call it before the refused request leaves."""
        with self._lock:
            if self._probing:
                self._patience = min(self._patience * 2, 16)
            self._successes, self._probing = 0, False
            self.limit = max(1, min(self.limit, len(self._open) - 1))
            if len(self._open) == 1:  # it refuses even a lone request, so everyone waits
                self._paused_until = time.monotonic() + retry_after
