"""Spans: the steps that led to a case's output and scores."""

import functools
import inspect
import sys
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeVar, get_args, overload

from pytest_llmeval.files import plain
from pytest_llmeval.runs.records import Span
from pytest_llmeval.runtime.context import current, is_judging, open_span, own_trial
from pytest_llmeval.tracing.copies import copied

F = TypeVar("F", bound=Callable[..., Any])
Kind = Literal["function", "agent", "tool", "retrieval"]
MAX_YIELDED = 10_000  # items of one generator that its span keeps
_STAGES = get_args(Kind)


def start_span(name: str, kind: str, input: Any = None) -> Span:
    """Add a span to the current trial, if there is one. The caller fills in how it ended."""
    trial = current()
    # A thread that the application starts has a context of its own, with no span open. Metrics
    # overlap, though, and one that starts while another runs is no part of it.
    parent = open_span.get() or (trial.innermost if trial and kind != "metric" else None)
    number = next(trial.span_ids) if trial else 0
    step = Span(number, parent.id if parent else None, name, kind, time.time(), input=input)
    if trial:
        trial.spans.append(step)
    if trial and trial.imported:  # a framework's span may be open inside ours
        theirs = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
        if above := trial.imported.get(theirs.span_id):
            step.parent = max(above[0].id, step.parent or 0)
    return step


@contextmanager
def span(name: str, kind: str = "function", input: Any = None) -> Iterator[Span]:
    """A timed span, under which those opened inside it nest."""
    with _inside(start_span(name, kind, input)) as step:
        yield step


@contextmanager
def _inside(step: Span) -> Iterator[Span]:
    """A stretch of a span's time. A generator has one for each item."""
    trial = current()
    clock = trial.clock if trial else time.perf_counter
    started, outer = clock(), open_span.get()
    token, leads = open_span.set(step), trial and trial is own_trial.get()
    if trial and leads:
        trial.innermost = step
    try:
        yield step
    except BaseException as error:
        step.error = plain(f"{type(error).__name__}: {error}")
        raise
    finally:
        open_span.reset(token)
        if trial and leads:
            trial.innermost = outer
        seconds = clock() - started
        step.seconds = round(step.seconds + seconds, 6)
        if trial and step.kind in _STAGES and not is_judging():
            trial.stages[step.name] = round(trial.stages.get(step.name, 0.0) + seconds, 6)


@overload
def traceable(function: F, /) -> F: ...
@overload
def traceable(*, name: str | None = None, kind: Kind = "function") -> Callable[[F], F]: ...
def traceable(function: Any = None, /, *, name: str | None = None, kind: Kind = "function") -> Any:
    """Add each call of a function to the current case's trace. Outside an eval it does nothing."""
    if kind not in _STAGES:
        raise ValueError(f"kind={kind!r} is none of {', '.join(_STAGES)}.")
    if function is None:
        return functools.partial(traceable, name=name, kind=kind)
    if isinstance(function, classmethod | staticmethod):
        return type(function)(traceable(name=name, kind=kind)(function.__func__))
    if not callable(function):
        raise TypeError(f"@traceable wraps a function. To name it: @traceable(name={function!r})")
    label = name or getattr(function, "__name__", type(function).__name__)
    signature = inspect.signature(function)

    def begin(args: Any, kwargs: Any) -> Span:
        try:
            given = dict(signature.bind_partial(*args, **kwargs).arguments)
        except TypeError:  # the call itself is about to say so, in the application's own words
            given = {"args": args, "kwargs": kwargs}
        shown = {name: value for name, value in given.items() if name not in ("self", "cls")}
        return start_span(label, kind, copied(shown))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return await function(*args, **kwargs)
        with _inside(begin(args, kwargs)) as step:
            return _returned(step, await function(*args, **kwargs))

    def called(*args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return function(*args, **kwargs)
        with _inside(begin(args, kwargs)) as step:
            return _returned(step, function(*args, **kwargs))

    def generated(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        source = function(*args, **kwargs)
        return (yield from source if current() is None else _Steps(begin(args, kwargs), source))

    async def streamed(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        source = function(*args, **kwargs)
        steps = _Steps(begin(args, kwargs), source) if current() else None
        resume, given = source.asend, None
        while True:
            try:
                item = await (steps.wait(resume(given)) if steps else resume(given))
            except StopAsyncIteration:
                return
            try:
                resume, given = source.asend, (yield item)
            except GeneratorExit:
                await source.aclose()
                raise
            except BaseException as error:
                resume, given = source.athrow, error

    wrapper: Any = called
    for is_one, fitting in (
        (inspect.iscoroutinefunction, awaited),
        (inspect.isgeneratorfunction, generated),
        (inspect.isasyncgenfunction, streamed),
    ):
        wrapper = fitting if is_one(function) else wrapper
    return functools.wraps(function)(wrapper)


def _returned(step: Span, result: Any) -> Any:
    step.output = copied(result)
    stated = step.output.get("confidence") if isinstance(step.output, Mapping) else None
    if type(stated) in (int, float):
        step.attributes["confidence"] = stated
    return result


class _Steps:
    """Drives a generator so that its span is open while it runs, and not while its caller does."""

    def __init__(self, step: Span, source: Any) -> None:
        self._step, self._source, step.output = step, source, []

    def __iter__(self) -> "_Steps":
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return self._resume(self._source.send, value)

    def throw(self, error: BaseException, *_: Any) -> Any:
        return self._resume(self._source.throw, error)

    def close(self) -> None:
        self._source.close()

    def _resume(self, resume: Callable[[Any], Any], given: Any) -> Any:
        with _inside(self._step):
            try:
                return self._kept(resume(given))
            except StopIteration as end:  # which is no error of the span's
                returned = end.value
        raise StopIteration(returned)

    async def wait(self, pending: Any) -> Any:
        with _inside(self._step), suppress(StopAsyncIteration):
            return self._kept(await pending)
        raise StopAsyncIteration

    def _kept(self, item: Any) -> Any:
        if len(self._step.output) < MAX_YIELDED:
            self._step.output.append(copied(item))
        return item
