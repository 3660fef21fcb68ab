"""The trial that the running code belongs to."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pytest_llmeval.cases.case import Case
from pytest_llmeval.runs.records import Span, Usage
from pytest_llmeval.runtime.deadlines import Deadline, Stopwatch, running, watchdog
from pytest_llmeval.runtime.threads import after_fork

everyone = Stopwatch()  # held while a large import stalls all cases


class FailedCall(NamedTuple):
    """A call of the application's that failed, and has not been made good."""

    why: str
    lasting: bool  # such as a bad key, which every case would meet


class Trial:
    """What one trial of one case gathers while it runs, from any number of threads."""

    def __init__(
        self, test: str, case: Case, model: str | None = None, variant: str | None = None
    ) -> None:
        self.test, self.case, self.model, self.variant = test, case, model, variant
        self.to_score: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []
        self.spans: list[Span] = []
        self.copies: dict[bytes, Any] = {}  # the items of its spans' lists, by their JSON
        self.span_ids = itertools.count(1)
        self.innermost: Span | None = None  # the span that its own context has open
        self.usage: list[Usage] = []
        self.judge_usage: list[Usage] = []
        self.billed: list[tuple[str, Usage]] = []  # the application's calls, by what priced them
        self.observed: list[Usage] = []  # its own client's, until `record_usage` repeats one
        self.reported = 0  # calls that only `record_usage` told of
        self.outages: dict[str, FailedCall] = {}  # by a request's hash, or a service's host
        self.unavailable: str | None = None  # why its last request to a service got no answer
        self.imported: dict[int, tuple[Span, Any]] = {}  # OpenTelemetry's spans, by their ids
        self.stages: dict[str, float] = {}
        self.prompts: dict[str, str] = {}
        self.models: dict[str, str] = {}
        self.printed: dict[str, list[str]] | None = None  # by stream, while threads overlap
        self.deadline: Deadline | None = None  # set once its body has begun
        self.scoring = False  # its body has returned
        self.read_stage = False  # whether it called a @per_trial function
        self.masked = False  # a reply that it recorded or replayed is stored with a mask
        self.repeats_draw = False  # it read a value that an earlier trial's calls made
        self.abandoned = False  # it timed out, and what is left of it must call no more
        self.stopped = False  # the run's stop refused it a call, so it has measured nothing
        self.ended = False  # it has its result: a thread that it left running is not its own
        self._asked: dict[str, set[int]] = {}
        self._taken_back: set[str] = set()  # the requests whose repeats may have gaps
        self.stopwatch = Stopwatch(everyone.read)

    def repeats(self, request: str) -> int:
        """How often this trial has made the same request before."""
        taken = self._asked.setdefault(request, set())
        first = 0 if request in self._taken_back else len(taken)
        taken.add(repeat := next(n for n in itertools.count(first) if n not in taken))
        return repeat

    @property
    def requests(self) -> list[tuple[str, int]]:
        """The hash of each request so far, and how often it was made."""
        return sorted((request, len(taken)) for request, taken in self._asked.items())

    def take_back(self, request: str, repeat: int) -> None:
        """A request that failed is no repeat: its retry stands in its place."""
        self._asked[request].discard(repeat)
        self._taken_back.add(request)

    def clock(self) -> float:
        """Seconds that leave out our own queues and imports: those are not latency."""
        return self.stopwatch.read()


class _Process:
    def __init__(self) -> None:
        self.owners: list[Trial | None] = []  # the last one runs alone
        self.forked = False  # whether it has children that may be calling models
        self.strays = 0  # model calls that were made outside any trial

    @property
    def trial(self) -> Trial | None:
        return next(reversed(self.owners), None)


# A trial travels in the context. One that runs alone also owns the whole process, so that it
# reaches the threads and event loops that the application starts.
own_trial: ContextVar[Trial | None] = ContextVar("llmeval_trial", default=None)
process = _Process()
judging: ContextVar[bool] = ContextVar("llmeval_judging", default=False)
open_span: ContextVar[Span | None] = ContextVar("llmeval_span", default=None)


def current() -> Trial | None:
    trial = own_trial.get()
    return process.trial if trial is None or trial.ended else trial


def is_judging() -> bool:
    """Whether a call made here is a metric's, and not the application's."""
    return judging.get() or bool((trial := current()) and trial.scoring)


def current_deadline() -> Deadline | None:
    if (trial := current()) and not trial.scoring:
        return running.get() or trial.deadline
    return running.get()


def off_the_clock() -> Stopwatch:
    trial = current()
    return trial.stopwatch if trial else Stopwatch()


@contextmanager
def alone(trial: Trial | None) -> Iterator[None]:
    """Everything that the process does meanwhile belongs to this trial, or to none."""
    process.owners.append(trial)
    try:
        yield
    finally:  # stages run in threads, and may end in any order
        owners = process.owners
        del owners[max(n for n, owner in enumerate(owners) if owner is trial)]


def _in_child() -> None:
    """A pool's process outlives the case that it was forked in, and so has no deadline."""
    process.forked, watchdog.arm = False, None
    if trial := current():
        trial.deadline = None


after_fork(child=_in_child, parent=lambda: setattr(process, "forked", True))
