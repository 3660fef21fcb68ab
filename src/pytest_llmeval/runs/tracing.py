"""Spans: the steps that led to a case's output and scores."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, overload

from pytest_llmeval.files import plain
from pytest_llmeval.runs.context import current, judging, open_span
from pytest_llmeval.runs.records import Span

F = TypeVar("F", bound=Callable[..., Any])


def start_span(name: str, kind: str, input: Any = None) -> Span:
    """Add a span to the current trial, if there is one. The caller fills in how it ended."""
    trial, parent = current(), open_span.get()
    number = next(trial.span_ids) if trial else 0
    step = Span(number, parent.id if parent else None, name, kind, time.time(), input=input)
    if trial:
        trial.spans.append(step)
    return step


@contextmanager
def span(name: str, kind: str = "function", input: Any = None) -> Iterator[Span]:
    """A timed span, under which those opened inside it nest."""
    step, trial = start_span(name, kind, input), current()
    clock = trial.clock if trial else time.perf_counter
    started, token = clock(), open_span.set(step)
    try:
        yield step
    except BaseException as error:
        step.error = plain(f"{type(error).__name__}: {error}")
        raise
    finally:
        open_span.reset(token)
        step.seconds = round(clock() - started, 6)
        if trial and kind == "function" and not judging.get():
            trial.stages[name] = trial.stages.get(name, 0.0) + step.seconds


@overload
def traceable(function: F, /) -> F: ...
@overload
def traceable(*, name: str | None = None) -> Callable[[F], F]: ...
def traceable(function: Any = None, /, *, name: str | None = None) -> Any:
    """Add each call of a function to the current case's trace. Outside an eval it does nothing."""
    if function is None:
        return functools.partial(traceable, name=name)
    label, signature = name or function.__name__, inspect.signature(function)

    def opened(args: Any, kwargs: Any) -> Any:
        given = signature.bind_partial(*args, **kwargs).arguments
        return span(label, input=plain({k: v for k, v in given.items() if k != "self"}))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return await function(*args, **kwargs)
        with opened(args, kwargs) as step:
            step.output = plain(result := await function(*args, **kwargs))
            return result

    def called(*args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return function(*args, **kwargs)
        with opened(args, kwargs) as step:
            step.output = plain(result := function(*args, **kwargs))
            return result

    return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else called)
