"""The trial that the running code belongs to."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from pytest_llmeval.cases.case import Case
from pytest_llmeval.runs.deadlines import Stopwatch, running
from pytest_llmeval.runs.parking import parkable
from pytest_llmeval.runs.records import Span, Usage

everyone = Stopwatch()  # held while a large import stalls all cases


class Trial:
    """What one trial of one case gathers while it runs, from any number of threads."""

    def __init__(self, test: str, case: Case, model: str | None = None) -> None:
        self.test, self.case, self.model = test, case, model
        self.to_score: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []
        self.spans: list[Span] = []
        self.span_ids = itertools.count(1)
        self.usage: list[Usage] = []
        self.judge_usage: list[Usage] = []
        self.stages: dict[str, float] = {}
        self.prompts: dict[str, str] = {}
        self.models: dict[str, str] = {}
        self.printed: dict[str, list[str]] | None = None  # by stream, while cases overlap
        self.read_stage = False  # whether it called a @per_trial function
        self.abandoned = False  # it timed out, and what is left of it must call no more
        self.stopped = False  # the run's stop refused it a call, so it has measured nothing
        self.ended = False  # it has its result: a thread that it left running is not its own
        self._asked: Counter[str] | None = None
        self.stopwatch = Stopwatch()

    def start_over(self) -> None:
        """Its body is about to run again. Only what it has paid so far is kept."""
        self.usage = [Usage(spend=usage.spend) for usage in self.usage]
        self.to_score, self.spans, self.stages, self._asked = [], [], {}, None

    def repeats(self, request: str) -> int:
        """How often this trial has made the same request before."""
        if self._asked is None:
            self._asked = Counter()
        self._asked[request] += 1
        return self._asked[request] - 1

    def take_back(self, request: str) -> None:
        """A request that failed is no repeat: its retry stands in its place."""
        if self._asked:
            self._asked[request] -= 1

    def clock(self) -> float:
        """Seconds that leave out our own queues and imports: those are not latency."""
        return self.stopwatch.read() + everyone.read() - time.perf_counter()


class _Process:
    trial: Trial | None = None  # the one that runs alone
    strays = 0  # model calls that were made outside any trial


# An overlapping trial travels in the context. One that runs alone owns the whole process, so
# that it reaches code in any thread or event loop.
overlapping: ContextVar[Trial | None] = ContextVar("llmeval_trial", default=None)
process = _Process()
judging: ContextVar[bool] = ContextVar("llmeval_judging", default=False)
open_span: ContextVar[Span | None] = ContextVar("llmeval_span", default=None)


def current() -> Trial | None:
    trial = overlapping.get()
    return process.trial if trial is None or trial.ended else trial


def off_the_clock() -> Stopwatch:
    trial = current()
    return trial.stopwatch if trial else Stopwatch()


def follow_threads() -> Callable[[], None]:
    """Let work that a case hands to a thread stay with that case. Returns the undoing."""
    from concurrent.futures import ThreadPoolExecutor

    submit, start = ThreadPoolExecutor.submit, threading.Thread.start

    def submit_in_context(pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return submit(pool, work, *args, **kwargs)
        return submit(pool, _in_trial(work), *args, **kwargs)

    def start_in_context(thread: Any) -> None:
        if current() is not None:
            thread.run, thread.daemon = _in_trial(thread.run), True  # a case may be given up on
        start(thread)

    def undo() -> None:
        ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]
        threading.Thread.start = start  # type: ignore[method-assign]

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign]
    threading.Thread.start = start_in_context  # type: ignore[method-assign, assignment]
    return undo


def _in_trial(work: Callable[..., Any]) -> Callable[..., Any]:
    """Only our own variables cross: the application's behave as they do outside an eval."""
    ours: list[ContextVar[Any]] = [overlapping, judging, open_span, running]
    values = [variable.get() for variable in ours]

    def enter(*args: Any, **kwargs: Any) -> Any:
        for variable, value in zip(ours, values, strict=True):
            variable.set(value)
        with parkable():
            return work(*args, **kwargs)

    return lambda *args, **kwargs: copy_context().run(enter, *args, **kwargs)
