"""The cases of all tests with one `concurrency`, and how many workers they get."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_llmeval.plugin.attempt import Attempt
from pytest_llmeval.plugin.processes import memory
from pytest_llmeval.plugin.processes.pace import Pace
from pytest_llmeval.runtime.connections import Channel

_CORES = os.cpu_count() or 1
_BRIEF_IF_STORED = 0.05  # seconds: each stored reply has to be fetched from pytest's process


@dataclass(eq=False)
class Member:
    """A worker, as pytest's own process sees it."""

    name: str
    lane: "Lane"
    channel: Channel | None = None
    pid: int = 0  # known once it has said hello
    number: int | None = None  # of the one trial that it serves: the next gets fresh processes
    running: Attempt | None = None
    reserved: Attempt | None = None  # its next case
    held: bool = False  # that case may not start yet
    heard: float = field(default_factory=time.monotonic)
    killed: bool = False
    warm: bool = False  # past its first case, which pays for imports and shared fixtures


class Lane:
    def __init__(self, width: int, notes: list[str], all_stored: Callable[[], bool]) -> None:
        """`all_stored` says whether the cache or the recordings may be serving every reply."""
        self.width, self._notes, self._all_stored = width, notes, all_stored
        self.queue: deque[Attempt] = deque()
        self.workers: list[Member] = []
        self.unreported = 0
        self._most: int | None = None  # that fit in memory, once the first has been measured
        self._size = 0  # bytes that one takes
        self._pace = Pace()

    def add_worker(self, name: str) -> Member:
        self.workers.append(worker := Member(name, self))
        self._pace.note()
        return worker

    def note_case(self, worker: Member, seconds: float) -> None:
        self._pace.note(seconds if worker.warm else None)
        worker.warm = True

    def measure(self, worker: Member, pools: int) -> None:
        """The first worker runs alone until its fixtures show how much memory one takes."""
        if self._most is None and self.width > 1 and self.queue:
            self._size = memory.used_by(worker.pid)
            self._fit(1 + int(memory.available() / pools / self._size))

    def wants_another(self, horizon: int) -> bool:
        """Cases before the place `horizon` may start."""
        starting = sum(not worker.pid for worker in self.workers)
        if len(self.workers) >= (self._most or 1) or starting >= min(len(self.queue), 2 * _CORES):
            return False
        if self.queue[starting].place >= horizon or self._keeps_up():
            return False
        if self.workers and memory.available() < self._size:
            self._fit(len(self.workers))
            return False
        return True

    def _keeps_up(self) -> bool:
        return len(self.workers) >= _CORES and (
            self._pace.keeps_up()
            or (self._pace.keeps_up(_BRIEF_IF_STORED, presumed=True) and self._all_stored())
        )

    def _fit(self, most: int) -> None:
        self._most = min(most, self.width)
        if most < min(self.width, len(self.workers) + len(self.queue)):
            self._notes.append(
                f"Memory allowed {most} of {self.width} workers, at {self._size >> 20} MB each. "
                "With `isolation: thread`, cases share one process."
            )
