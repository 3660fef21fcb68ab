"""How many requests an endpoint takes at once, learnt from its 429s."""

import asyncio
import math
import time
from collections import deque


class Limiter:
    """Open at first. A 429 narrows it to what the endpoint is serving; successes widen it again.

    A widening that is refused doubles the wait before the next, so a fixed limit costs few
    extra requests. It runs on one event loop, and needs no lock.
    """

    def __init__(self) -> None:
        self.limit = math.inf
        self._open = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._paused_until = 0.0
        self._successes = 0
        self._patience = 1  # successes per open request before the next widening
        self._probing = False

    async def acquire(self) -> None:
        if self._waiting or self._open >= self.limit:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self.release()
                raise
        else:
            self._open += 1
        try:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
        except asyncio.CancelledError:
            self.release()
            raise

    def release(self) -> None:
        self._open -= 1
        while self._waiting and self._open < self.limit:
            if not (turn := self._waiting.popleft()).done():
                self._open += 1
                turn.set_result(None)

    def succeeded(self) -> None:
        self._successes += 1
        if self._successes >= self.limit * self._patience:
            if self._probing:
                self._patience = 1
            self.limit += max(1, self.limit // 8) if self._probing else 1
            self._successes, self._probing = 0, True

    def refused(self, retry_after: float) -> None:
        """Call it before releasing the refused request."""
        if self._probing:
            self._patience = min(self._patience * 2, 16)
        self._successes, self._probing = 0, False
        self.limit = max(1, min(self.limit, self._open - 1))
        if self._open == 1:  # it refuses even a lone request, so everyone waits
            self._paused_until = time.monotonic() + retry_after
